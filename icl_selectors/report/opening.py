"""What the study found, in the few sentences with which the page and the terminal open."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.checkpoints import series_of
from icl_selectors.report.labels import ZERO_SHOT, as_asked, listed, short_labels
from icl_selectors.report.panels import Lead, Panel, Row

_MOST_SENTENCES = 4  # on selectors, and again on models
_NAMED = 3  # in a list within a sentence

Scored = tuple[Panel, Row]


def opening(panels: list[Panel]) -> list[str]:
    """A difference counts only if it is significant, after the same correction as in the tables."""
    scored = [(panel, row) for panel in panels for row in panel.rows]
    rows = [row for _, row in scored]
    short = short_labels(row.model for row in rows) | short_labels(as_asked(row.selector) for row in rows)
    sentences = [_what_was_compared(panels, short)]
    if empty := [(panel, row) for panel, row in scored if not panel.members and row.mostly_empty]:
        models, tasks = listed(short[row.model] for _, row in empty), listed(panel.task for panel, _ in empty)
        sentences.append(f"Most answers of {models} were empty in some runs on {tasks}, so those scores mean little.")
    differences = [row.difference for row in rows if row.difference]
    differences += [lead.difference for lead in _leads(panels) if lead.difference]
    if any(difference.significant for difference in differences):
        sentences += [*_of_selectors(scored, short), *_of_models(panels, short)]
    elif differences:
        which = (
            "the one difference is not" if len(differences) == 1 else f"none of the {len(differences):,} differences is"
        )
        sentences.append(f"Nothing can be told apart: {which} significant, so a higher score here may be chance.")
    elif any(len(panel.rows) > 1 for panel in panels):
        sentences.append("No difference could be tested: that takes per-doc scores of runs that differ in one thing.")
    return sentences


def _what_was_compared(panels: list[Panel], short: Mapping[str, str]) -> str:
    tasks = {panel.task: panel.docs for panel in panels if not panel.members}
    rows = [row for panel in panels if not panel.members for row in panel.rows]

    def some(names: Iterable[str], noun: str) -> str:
        distinct = list(dict.fromkeys(names))
        return listed(distinct) if len(distinct) <= _NAMED else counted(len(distinct), noun)

    selectors = [short[as_asked(row.selector)] for row in rows if row.selector != ZERO_SHOT]
    models = some((short[row.model] for row in rows), "checkpoint" if _one_series(panels) else "model")
    docs = counted(sum(tasks.values()), "doc") + " in all" * (len(tasks) > 1)
    shots = f"with {wording.shot_counts(row.shots or 0 for row in rows)}"
    shots += f" chosen by {some(selectors, 'selector')}" if selectors else ""
    seeds = max(len(row.seed_scores) for row in rows)
    shots += f", over {seeds} seeds" if seeds > 1 else ""
    return f"This report covers {models} on {some(tasks, 'task')} ({docs}), {shots}."


def _of_selectors(scored: Sequence[Scored], short: Mapping[str, str]) -> Iterable[str]:
    pairs: dict[tuple[str, str], list[Scored]] = defaultdict(list)
    for panel, row in scored:
        if row.difference and row.baseline:
            pairs[short[as_asked(row.selector)], short[as_asked(row.baseline.selector)]].append((panel, row))
    counts = {pair: Counter(panel.verdict(row) for panel, row in own) for pair, own in pairs.items()}
    ranked = sorted(pairs, key=lambda pair: (-counts[pair]["better"], -counts[pair]["worse"]))
    clear = [pair for pair in ranked if counts[pair]["better"] or counts[pair]["worse"]]
    for pair in clear[:_MOST_SENTENCES]:
        clauses = [
            f"{verb} {pair[1]}{_where(found, pairs[pair], short)}"
            for word, verb in (("better", "beats"), ("worse", "loses to"))
            if (found := [(panel, row) for panel, row in pairs[pair] if panel.verdict(row) == word])
        ]
        yield f"{pair[0]} {'; it '.join(clauses)}."
    for word in ("better", "worse"):
        if rest := [pair[0] for pair in clear[_MOST_SENTENCES:] if counts[pair][word]]:
            yield f"Also {word} than the baseline in at least one comparison: {listed(rest)}."
    unclear = defaultdict(list)
    for selector, baseline in (pair for pair in ranked if pair not in clear):
        unclear[baseline].append(selector)
    for baseline, selectors in unclear.items():
        yield f"{listed(selectors)} cannot be told from {baseline}."


def _where(found: Sequence[Scored], tested: Sequence[Scored], short: Mapping[str, str]) -> str:
    """Names the tasks, models and shot counts only where some others were tested too."""
    gaps = sorted(abs(row.difference.value) for _, row in found if row.difference)
    text = ""
    if all(panel.is_proportion for panel, _ in found):
        text = f" by {' to '.join(dict.fromkeys(f'{100 * gap:.1f}' for gap in (gaps[0], gaps[-1])))} points"
    text += _how_often(len(found), len(tested))
    tasks, models, shots = zip(*((panel.task, short[row.model], row.shots) for panel, row in found), strict=True)
    if set(tasks) != {panel.task for panel, _ in tested}:
        text += f", on {listed(tasks, _NAMED)}"
    if set(models) != {short[row.model] for _, row in tested}:
        text += f", with {listed(models, _NAMED)}"
    if None not in shots and set(shots) != {row.shots for _, row in tested}:
        text += f", at {wording.shot_counts(shots)}"
    return text


def _how_often(found: int, tested: int) -> str:
    if found < tested:
        return f" in {found:,} of {tested:,} comparisons"
    return {1: "", 2: " in both comparisons"}.get(found, f" in all {found:,} comparisons")


def _of_models(panels: list[Panel], short: Mapping[str, str]) -> Iterable[str]:
    leads = [lead for lead in _leads(panels) if lead.difference]
    tests = Counter(frozenset((lead.ahead, lead.behind)) for lead in leads)
    wins = Counter((lead.ahead, lead.behind) for lead in leads if lead.is_clear)
    if not wins:
        yield from ["The models cannot be told apart."] if leads else []
        return

    def how_often(ahead: str, behind: Sequence[str]) -> str:
        won, tested = sum(wins[ahead, one] for one in behind), sum(tests[frozenset((ahead, one))] for one in behind)
        return _how_often(won, tested)

    for name, runs in series_of([row.runs[0] for panel in panels for row in panel.rows]).items():
        first, last = runs[0], runs[-1]
        if first.checkpoint and last.checkpoint and tests[frozenset((first.model, last.model))]:
            moves = [f"improves{how_often(last.model, [first.model])}"] * bool(wins[last.model, first.model])
            moves += [f"gets worse{how_often(first.model, [last.model])}"] * bool(wins[first.model, last.model])
            span = f"From step {first.checkpoint.step:,} to step {last.checkpoint.step:,}"
            yield f"{span}, {short_labels([name])[name]} {' and '.join(moves) or 'shows no clear change'}."
    models = list(dict.fromkeys(model for panel in panels for model in panel.models))
    beaten = {one: [other for other in models if wins[one, other] and not wins[other, one]] for one in models}
    leaders = sorted(filter(beaten.get, models), key=lambda one: -len(beaten[one]))
    for one in leaders[: 1 if _one_series(panels) else _MOST_SENTENCES]:
        everyone = len(beaten[one]) == len(models) - 1 > 2
        others = f"all {len(models) - 1} others" if everyone else listed(map(short.__getitem__, beaten[one]), _NAMED)
        yield f"{short[one]} is clearly ahead of {others}{how_often(one, beaten[one])}."
    pairs = [pair for pair in combinations(models, 2) if tests[frozenset(pair)]]
    for directions, verdict in ((2, "lead by turns, as the task or the shots change"), (0, "cannot be told apart")):
        if found := [(a, b) for a, b in pairs if bool(wins[a, b]) + bool(wins[b, a]) == directions]:
            several = f"{len(found):,} of the {len(pairs):,} pairs of models"
            yield f"{listed(map(short.__getitem__, found[0])) if len(found) == 1 else several} {verdict}."


def _leads(panels: list[Panel]) -> list[Lead]:
    return [lead for panel in panels for order in panel.orders for leads in order.leads.values() for lead in leads]


def _one_series(panels: list[Panel]) -> bool:
    series = {run.checkpoint and run.checkpoint.series for panel in panels for row in panel.rows for run in row.runs}
    return len(series) == 1 and None not in series
