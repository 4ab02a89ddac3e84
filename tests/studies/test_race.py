"""The racing rule, on simulated scores."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from icl_selectors.harness.holdout.scores import shares
from icl_selectors.studies.tuning.race import Entrant, Race

GRID = [(0, 0)] + [(shots, selector) for selector in range(4) for shots in (2, 4, 8)]  # selector 0 is lm-eval's


def run(scores, grid=GRID):
    """Gives the race, its choice, and its share of the full grid's work."""
    entrants = [Entrant(1 + shots, (shots, selector), selector > 0) for shots, selector in grid]
    race = Race(entrants, scores.shape[1])
    while docs := race.next_docs():
        for entrant in race.running:
            entrant.rounds.append(scores[entrants.index(entrant)][None, docs.start : docs.stop])
        race.end_round(docs)
    return race, grid[entrants.index(race.choice())], race.spent / race.docs / sum(one.weight for one in entrants)


def simulated(accuracies, rng, docs=400):
    """A doc that is hard for one candidate tends to be hard for all."""
    ease = 0.7 * rng.normal(size=docs) + 0.71 * rng.normal(size=(len(accuracies), docs))
    return (ease < stats.norm.ppf(accuracies)[:, None]).astype(float)


def test_it_loses_little_to_the_truly_best_for_a_third_of_the_work():
    rng, regrets = np.random.default_rng(0), []
    for _ in range(40):
        effects = rng.normal(0, 0.06, 4)
        accuracies = np.array([0.5 + effects[selector] + 0.004 * shots for shots, selector in GRID])
        _, choice, share = run(simulated(accuracies, rng))
        assert share <= 1 / 3
        regrets.append((accuracies.max() - accuracies[GRID.index(choice)], accuracies.max() - accuracies.mean()))
    lost, by_guessing = np.mean(regrets, axis=0)
    assert lost < 0.025 < by_guessing / 2


def test_of_equals_the_cheapest_is_chosen():
    scores = np.tile(np.arange(400) % 2, (len(GRID), 1)).astype(float)
    assert run(scores)[1] == (0, 0)
    scores[[selector >= 2 for _, selector in GRID]] = 1
    assert run(scores)[1] == (2, 2)


def test_a_clear_winner_ends_the_race_at_once():
    race, choice, share = run(simulated(np.array([0.1] * 12 + [0.95]), np.random.default_rng(0)))
    assert choice == GRID[-1] and share < 0.1
    assert {entrant.fate for entrant in race.entrants} == {None, "clearly behind"}


def test_a_small_grid_uses_every_row():
    grid = [(0, 0), (4, 0), (4, 1)]
    race, _, share = run(np.tile(np.arange(100) % 2, (3, 1)).astype(float), grid)
    assert (race.seen, share) == (100, 1)


def test_shares_in_a_corpus_metric_have_its_value_and_the_bootstraps_error():
    rng = np.random.default_rng(0)
    gold = rng.random(150) < 0.4
    answer = gold ^ (rng.random(150) < 0.3)

    def f1(gold, answer, axis=-1):
        return 2 * (gold * answer).sum(axis) / (gold.sum(axis) + answer.sum(axis))

    found = shares(lambda pairs: f1(*np.array(pairs).T), list(zip(gold, answer, strict=True)))
    assert found.mean() == pytest.approx(f1_score(gold, answer))
    peer = stats.bootstrap((gold, answer), f1, paired=True, method="basic", random_state=0)
    assert stats.sem(found) == pytest.approx(peer.standard_error, rel=0.05)
