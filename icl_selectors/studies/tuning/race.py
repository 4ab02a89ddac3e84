"""Which candidates go on to more docs, and which one is chosen. It sees only scores, where higher is better.

The rounds are those of sequential halving (Karnin, Koren and Somekh 2013), and paired tests drop clear losers sooner.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from icl_selectors.core.statistics import Difference, Stratum, paired_difference

SHARE = 0.31  # of the full grid's work; a little under a third, since some selectors' shots are longer than others'
FEWEST_IN_FULL = 4  # a small grid may still spend what this many candidates would on all docs
FEWEST_DOCS = 16  # in a round
# A candidate is level with the leader within this many standard errors. One that needs no selector is given more.
MARGIN, MARGIN_WITHOUT_SELECTOR = 0.5, 1.0
_ERRORS_IN_AN_INTERVAL = 2 * 1.96


@dataclass(eq=False)
class Entrant:
    weight: float  # the model's work on one doc
    price: tuple[int, ...]  # the lowest is the cheapest
    selects: bool  # otherwise it has lm-eval's own shots, or none
    rounds: list[np.ndarray] = field(default_factory=list)  # each is seeds x docs
    fate: str | None = None  # why it left the race

    @property
    def docs(self) -> int:
        return sum(scores.shape[1] for scores in self.rounds)

    @property
    def score(self) -> float:
        return round(float(np.hstack(self.rounds).mean()), 12)  # so that ties are ties

    def strata(self, docs: int | None = None) -> list[Stratum]:
        return [Stratum.of_seeds(np.hstack(self.rounds)[:, :docs])]

    def minus(self, other: "Entrant") -> Difference:
        """On the docs that both have seen."""
        docs = min(self.docs, other.docs)
        return paired_difference(self.strata(docs), other.strata(docs))


class Race:
    """Ask for `next_docs`, give each of `running` its scores on them or a fate, and call `end_round`."""

    def __init__(self, entrants: Sequence[Entrant], docs: int) -> None:
        self.entrants, self.docs, self.seen = entrants, docs, 0
        share = min(1, max(SHARE, FEWEST_IN_FULL / len(entrants)))
        self.budget = share * docs * _weight(entrants)
        self._rounds_left = max(1, math.ceil(math.log2(len(entrants))))

    @property
    def running(self) -> list[Entrant]:
        return [entrant for entrant in self.entrants if entrant.fate is None]

    def next_docs(self) -> range:
        """Empty when the race is over."""
        if not self._rounds_left or len(self.running) < (2 if self.seen else 1):
            return range(0)
        size = max(FEWEST_DOCS, int(self._budget_left / self._rounds_left / _weight(self.running)))
        stop = self.seen + size
        return range(self.seen, stop if stop + FEWEST_DOCS // 2 <= self.docs else self.docs)

    def end_round(self, docs: range) -> None:
        self.seen, self._rounds_left = docs.stop, self._rounds_left - 1
        if not (ranked := self._ranked()):
            return
        for entrant in ranked[1:]:
            if (interval := ranked[0].minus(entrant).interval) and interval[0] > 0:
                entrant.fate = "clearly behind"
        if self._rounds_left and self._budget_left < (self.docs - self.seen) * _weight(self.running):
            baseline = next((entrant for entrant in self._ranked() if not entrant.selects), None)
            last = ranked[: max(2, math.ceil(len(ranked) / 2))][-1]
            for entrant in self.running:
                if entrant.score < last.score and entrant is not baseline:  # which tells whether selection helps
                    entrant.fate = "in the lower half"

    def later_work(self) -> float:
        """About the most that the rounds after the next can take, as a multiple of the next one's work."""
        if not (docs := self.next_docs()) or self._rounds_left == 1:
            return 0
        within_budget = self._budget_left / _weight(self.running) - len(docs)
        return min(self.docs - docs.stop, max(within_budget, FEWEST_DOCS / 2)) / len(docs)

    def leader(self) -> Entrant:
        return self._ranked()[0]

    def choice(self) -> Entrant:
        """The cheapest of those that are level with the leader."""
        return min(filter(self.is_level, self._ranked()), key=lambda entrant: entrant.price)

    def is_level(self, entrant: Entrant) -> bool:
        gap = self.leader().minus(entrant)
        low, high = gap.interval or (0, 0)
        margin = MARGIN if entrant.selects else MARGIN_WITHOUT_SELECTOR
        return gap.value <= margin * (high - low) / _ERRORS_IN_AN_INTERVAL

    def _ranked(self) -> list[Entrant]:
        return sorted(self.running, key=lambda entrant: (-entrant.score, entrant.price))

    @property
    def spent(self) -> float:
        return sum(entrant.weight * entrant.docs for entrant in self.entrants)

    @property
    def _budget_left(self) -> float:
        return self.budget - self.spent


def _weight(entrants: Sequence[Entrant]) -> float:
    return sum(entrant.weight for entrant in entrants)
