"""Which row each selector is compared with, and by how much they differ."""

from icl_selectors.core.record import STOCK
from icl_selectors.core.statistics import correct_by_holm
from icl_selectors.errors import SelectorError
from icl_selectors.report.labels import ZERO_SHOT, as_asked
from icl_selectors.report.notes import Note
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.runs import Run

_RANDOM = "random"
_NO_BASELINE = (
    "On {tasks}, some rows of {models} have no difference: {baseline} did not run with the same model, docs and "
    "shot count."
)
_OTHER_POOL = (
    "On {tasks}, the difference between {selectors} and {baseline} is one of pools too. "
    "A run of {method} on the same pool would tell the selector's part."
)


def compare_selectors(panels: list[Panel], baseline: str | None, notes: list[str]) -> int:
    """Fills in each row's baseline and its difference from it, and returns how many differences there are."""
    rows = [row for panel in panels for row in panel.rows]
    names_a_row = any(baseline in (row.selector, as_asked(row.selector)) for row in rows)
    if baseline and not names_a_row and all(row.method != baseline for row in rows):
        used = ", ".join(dict.fromkeys(row.selector for row in rows))
        raise SelectorError(f"No run used the baseline {baseline!r}. They used: {used}")
    method = None if names_a_row else baseline or _RANDOM  # of which each pool may have its own run
    for panel in panels:
        of_method = sorted((row for row in panel.rows if row.method == method), key=_changes)
        panel.baseline = _main_baseline(panel, baseline, of_method)
        for row in panel.rows:
            if row.selector not in (panel.baseline, ZERO_SHOT):
                row.baseline = _baseline_of(row, panel, of_method)
                blanks = {"tasks": panel.task, "baseline": panel.baseline or baseline}
                if row.baseline is None:
                    notes.append(Note(_NO_BASELINE, models=row.model, **blanks))
                    continue
                row.difference = row.minus(row.baseline)
                if method and row.method != method and not _same_pool(row, row.baseline):
                    notes.append(Note(_OTHER_POOL, selectors=row.selector, method=method, **blanks))
    family = [row.difference for row in rows if row.difference]
    correct_by_holm(family)
    return len(family)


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
    sources = [run.record.pool_sources if run.record else {} for run in (one, other)]
    same = {name: one.options.get(name) == other.options.get(name) for name in ("pool", "pool_size", "rationales")}
    return (
        (same["pool"] or (bool(sources[0]) and sources[0] == sources[1])) and same["pool_size"] and same["rationales"]
    )
