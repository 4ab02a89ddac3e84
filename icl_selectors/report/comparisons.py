"""Each row against the other models, its baseline, zero shots and a paper's value."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import combinations
from statistics import fmean

from more_itertools import map_reduce

from icl_selectors.errors import SelectorError
from icl_selectors.report.labels import ZERO_SHOT, Note, as_asked
from icl_selectors.report.panels import AVERAGE, Against, Comparison, Panel, Ranking, Row
from icl_selectors.report.runs import Run
from icl_selectors.results.record import STOCK
from icl_selectors.results.statistics import ALPHA, Difference, correct_by_holm, docs_to_separate
from icl_selectors.results.study_state import Published
from icl_selectors.text import counted

_POOL_OPTIONS = ("pool", "pool_size", "rationales")
_RANDOM = "random"
_NO_BASELINE = (
    "On {tasks}, some rows of {models} have no difference: {baseline} did not run with the same model, docs and "
    "shot count."
)
_OTHER_POOL = (
    "On {tasks}, the difference between {selectors} and {baseline} is one of pools too. "
    "A run of {method} on the same pool would tell the selector's part."
)
# Removing duplicates in another way moves a pool's size a little; a partial copy of the data moves it a lot.
_POOL_TOLERANCE = 0.1


def compare_models(panels: list[Panel]) -> list[Ranking]:
    """By each panel's own metric and by its soft_acc. Returns the rankings on the main panels and on the average."""
    both = list(dict.fromkeys([*panels, *(panel.soft for panel in panels if panel.soft)]))
    for panel in both:
        same_shots = map_reduce(panel.rows, lambda row: (row.selector, row.shots))
        panel.rankings = [_ranking(panel, rows) for rows in same_shots.values() if len(rows) > 1]
    for family in _corrected_families(both, "model"):
        close = [pair for pair in family if pair.difference and not pair.verdict]
        for pair in close:
            alpha = ALPHA / len(close) / pair.row.looks  # Holm's bar for the next pair to be separated
            pair.docs_needed = docs_to_separate(pair.row.strata or [], pair.other.strata or [], alpha)
    for panel in panels:
        if panel.soft:
            _add_soft_differences(panel, panel.soft)
    main = [panel for panel in panels if panel.is_main or panel.task == AVERAGE or (panel.soft and panel.soft.is_main)]
    # Those with the baseline's shots come first, since the shots of a selector can hide what a model knows.
    return sorted(
        (ranking for panel in main if not panel.is_soft for ranking in panel.rankings),
        key=lambda one: (one.selector != one.panel.baseline, not one.panel.members, -(one.shots or 0)),
    )


def _ranking(panel: Panel, rows: list[Row]) -> Ranking:
    """Where two models scored different numbers of docs, those that they share say which is ahead."""
    pairs = [Comparison(panel, a, b, a.minus(b)) for a, b in combinations(rows, 2)]
    pairs = [pair if pair.lead >= 0 else pair.turned() for pair in pairs]
    wins = Counter(pair.row for pair in pairs)
    rows = sorted(rows, key=lambda row: -wins[row])
    pairs.sort(key=lambda pair: (rows.index(pair.row), rows.index(pair.other)))
    return Ranking(panel, rows[0].selector, rows[0].shots, rows, pairs)


def _add_soft_differences(panel: Panel, soft: Panel) -> None:
    differences: dict[object, Difference | None] = {
        (one.row, one.other): one.difference for pair in soft.comparisons("model") for one in (pair, pair.turned())
    }
    for ranking in panel.rankings:
        for pair in ranking.pairs:
            pair.soft = differences.get((pair.row.soft, pair.other.soft))
        rows = {row.soft for row in ranking.rows}
        ranking.by_soft_acc = next((one for one in soft.rankings if soft.is_main and set(one.rows) == rows), None)


def _corrected_families(panels: Iterable[Panel], against: Against) -> list[list[Comparison]]:
    """soft_acc has a family of its own, and so have the comparisons on which a study stops early."""
    found = [one for panel in panels for one in panel.comparisons(against)]
    families = map_reduce(found, lambda one: "main" if one.panel.is_main and one.row.looks > 1 else one.panel.is_soft)
    for family in families.values():
        correct_by_holm([one.difference for one in family if one.difference])
    # Such a study claims nothing more until one of those is clear, so its error rate holds for all that it says.
    gate = min((one.difference.p_holm for one in families.get("main", ()) if one.difference), default=0)
    for difference in filter(None, (one.difference for one in found)):
        difference.p_holm = max(difference.p_holm, gate)
    return list(families.values())


def order_verdict(rankings: list[Ranking]) -> str:
    """For the rankings of one panel and shot count: whether the selector changes which model is better."""
    pairs = [pair for ranking in rankings for pair in ranking.pairs]
    if not (tested := [pair for pair in pairs if pair.difference]):
        return "The models were not tested against each other: that takes per-doc scores."
    if len(rankings) == 1:
        separated = sum(bool(pair.verdict) for pair in tested)
        return f"With {rankings[0].selector}, the docs separate {separated} of {counted(len(tested), 'tested pair')}."
    # Of the times that one model is ahead of another, a significant one is kept.
    ahead = {(one.row.model, one.other.model): one for one in sorted(tested, key=lambda one: one.verdict) if one.lead}
    if not (swaps := [(one, ahead[b, a]) for (a, b), one in ahead.items() if (b, a) in ahead]):
        return "No selector reverses the order of the models."
    there, back = max(swaps, key=lambda swap: all(one.verdict for one in swap))
    said = f"{there.row.model} is ahead of {there.other.model} with {there.row.selector}"
    said += f" and behind with {back.row.selector}"
    if there.verdict and back.verdict:
        return f"The order of the models changes: {said}, significantly both times."
    return f"{said}, but that reversal may be chance."


def compare_selectors(panels: list[Panel], baseline: str | None, notes: list[str]) -> int:
    """Sets each row against its baseline and against zero shots. Returns how many were tested against a baseline."""
    rows = [row for panel in panels for row in panel.rows]
    names_a_row = any(baseline in (row.selector, as_asked(row.selector)) for row in rows)
    if baseline and not names_a_row and all(row.method != baseline for row in rows):
        used = ", ".join(dict.fromkeys(row.selector for row in rows))
        raise SelectorError(f"No run used the baseline {baseline!r}. They used: {used}")
    method = None if names_a_row else baseline or _RANDOM  # of which each pool may have its own run
    for panel in panels:
        of_method = sorted((row for row in panel.rows if row.method == method), key=_changes)
        panel.baseline = _main_baseline(panel, baseline, of_method)
        without = {row.model: row for row in panel.rows if row.selector == ZERO_SHOT != panel.baseline}
        for row in panel.rows:
            if row.model in without and row.selector != ZERO_SHOT:
                row.zero_shot, row.over_zero_shot = without[row.model], row.minus(without[row.model])
            if row.selector not in (panel.baseline, ZERO_SHOT):
                row.baseline = _baseline_of(row, panel, of_method)
                blanks = {"tasks": panel.task, "baseline": panel.baseline or baseline}
                if row.baseline is None:
                    notes.append(Note(_NO_BASELINE, models=row.model, **blanks))
                    continue
                row.difference = row.minus(row.baseline)
                if method and row.method != method and not _same_pool(row, row.baseline):
                    notes.append(Note(_OTHER_POOL, selectors=row.selector, method=method, **blanks))
    _corrected_families(panels, "baseline")
    _corrected_families(panels, "zero shots")
    return sum(row.difference is not None for row in rows)


def _main_baseline(panel: Panel, asked: str | None, of_method: list[Row]) -> str | None:
    with_options = [row.selector for row in of_method]
    plain = [row.selector for row in of_method if not _changes(row)]
    few_shot = [name for name in panel.selectors if name != ZERO_SHOT]
    preferred = [asked, *with_options] if asked else [_RANDOM, *plain, STOCK, *with_options, *few_shot]
    # In a group where some tasks kept their own shots, the baseline is named "random on 3 of 5 tasks".
    return next((own for name in preferred for own in panel.selectors if name in (own, as_asked(own))), None)


def _baseline_of(row: Row, panel: Panel, of_method: list[Row]) -> Row | None:
    """The first on the row's own pool, or else the panel's."""
    cell = row.model, 0 if panel.baseline == ZERO_SHOT else row.shots
    main = [one for one in panel.rows if one.selector == panel.baseline and (one.model, one.shots) == cell]
    candidates = [*main, *(one for one in of_method if (one.model, one.shots) == cell)]
    own = next((one for one in candidates if _same_pool(row, one)), row)
    return next(iter(main), None) if own is row else own


def _changes(row: Row) -> int:
    return max(len(run.changed_options) for run in row.runs)


def _same_pool(row: Row, other: Row) -> bool:
    theirs = {run.task: run for run in other.runs}
    return all(_one_pool(run, theirs[run.task]) for run in row.runs if run.task in theirs)


def _one_pool(one: Run, other: Run) -> bool:
    """`pool=train` may only spell out what the task has anyway."""
    differing = {name for name in _POOL_OPTIONS if one.options.get(name) != other.options.get(name)}
    sources = [run.record.pool_sources if run.record else {} for run in (one, other)]
    return not differing or (differing == {"pool"} and bool(sources[0]) and sources[0] == sources[1])


def add_published(panels: list[Panel], published: Published) -> None:
    """Puts a paper's values beside ours, and says where the two measure different things."""
    by_task: dict[str, Panel] = {}
    for panel in (panel for panel in panels if not panel.members):
        task = panel.rows[0].runs[0].task
        if task in published.tasks and published.tasks[task].metric == panel.metric:
            by_task[panel.task] = panel
            for row in panel.rows:
                bare = re.sub(r"\(.*\)", "", as_asked(row.selector))
                name = row.selector if row.selector in published.scores else bare
                if (score := published.scores.get(name, {}).get(task)) is not None:
                    row.published = score / panel.scale
                    row.not_comparable = _why_not_comparable(row, name, published)
    for panel in (panel for panel in panels if panel.task == AVERAGE and set(panel.members) <= set(by_task)):
        for row in panel.rows:
            parts = [part for task in panel.members for part in by_task[task].rows if part.cell == row.cell]
            if len(values := [part.published for part in parts if part.published is not None]) == len(parts):
                row.published = fmean(values)
                row.not_comparable = list(dict.fromkeys(why for part in parts for why in part.not_comparable))


def _why_not_comparable(row: Row, name: str, published: Published) -> list[str]:
    """`name` is the one under which the paper has the row's selector."""
    run = row.runs[0]
    task = published.tasks[run.task]
    reasons = [task.caveat] if task.caveat else []
    if published.model not in (run.model_settings.get("pretrained"), run.model_settings.get("model")):
        reasons.append(f"the paper's model is {published.model}")
    if row.shots != published.num_fewshot:
        reasons.append(f"the paper uses {counted(published.num_fewshot, 'shot')}")
    if run.docs != task.docs:
        reasons.append(f"the paper scores {task.docs:,} docs")
    if run.record and run.selected and abs(run.record.pool_size - task.pool) > _POOL_TOLERANCE * task.pool:
        reasons.append(f"the paper's pool has {task.pool:,} rows")
    is_plain = name.partition("@")[0] == run.method  # any other name is a label, which may stand for options
    for option, value in run.changed_options.items():
        in_label = f"{option}=" in row.selector and f"{option}=" not in name
        # With trained_on, a study adds a checkpoint itself. The paper keeps twins, and a precision is no other method.
        if option not in ("twins", "dtype") and (in_label or (is_plain and option != "checkpoint")):
            reasons.append(f"the paper's {name} is without {option}={value}")
    if caveat := published.caveats.get(name, {}).get(run.task):
        reasons.append(caveat)
    return reasons
