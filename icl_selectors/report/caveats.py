"""What a reader must know before trusting a number."""

from collections import defaultdict
from collections.abc import Iterable

from icl_selectors.core.record import Record
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.runs import Run
from icl_selectors.report.wording import shot_count

_NAMED_TASKS = 5
_ENOUGH_SEEDS = 5
_COUNTED = {
    "merged_rows": "Pool rows that repeat an earlier row's question, and were merged with it",
    "merged_rows_that_disagree": "Merged rows whose answer differs from the one that was kept",
    "rows_without_answer": "Pool rows with an empty answer, which are never shots",
    "docs_with_near_copy": "Docs with a near-copy among their shots, from which a model can copy the answer (the most "
    "for any selector)",
}


def caveats(runs: list[Run], panels: list[Panel]) -> list[str]:
    """One sentence for each kind of caveat, naming its tasks, so that a suite of 57 does not give 57."""
    tasks_by_caveat: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for caveat in _of_run(run):
            tasks_by_caveat[caveat].append(run.task_label)
    for panel in (panel for panel in panels if not panel.members):
        for caveat in _of_panel(panel):
            tasks_by_caveat[caveat].append(panel.task)
    notes = [f"{_listed(tasks)}: {caveat}" for caveat, tasks in tasks_by_caveat.items()]
    return [*_like_the_vote(panels), *notes, *_counts(runs)]


def _of_run(run: Run) -> Iterable[str]:
    if run.record:
        yield from _of_selection(run, run.record) if run.selected else _of_stock_shots(run, run.record)
    if run.samples is None:
        yield "some runs have no samples (--log_samples). Their docs are unknown, so they are never paired."
    if run.docs < run.all_docs:
        yield "only some of the docs were scored, and the first docs of a split need not be typical of it."


def _of_stock_shots(run: Run, record: Record) -> Iterable[str]:
    if record.reason and run.shots:
        yield (
            f"{record.selector} was asked for, but lm-eval chose the shots, so the row is named "
            f"{run.selector} ({record.reason})."
        )
    elif record.reason:
        yield f"{record.selector} was asked for, but the task ran with no shots."
    if run.shots and record.mean_shots < record.shots_requested:
        yield f"{run.selector} got fewer shots than were asked for, since the pool is small."


def _of_selection(run: Run, record: Record) -> Iterable[str]:
    if seen := record.evaluation_docs_trained_on:
        yield f"{run.selector} was trained on the inputs of {seen:,} evaluation docs, so it has seen their answers."
    if record.folds:
        yield (
            f"{run.selector} was cross-fitted on folds of the evaluation split. Such scores are not comparable with "
            "those from a separate pool."
        )
    for option, reason in record.controls_ignored.items():
        yield f'{option} was asked for and not applied, so the row is marked "without {option}" ({reason}).'


def _counts(runs: list[Run]) -> Iterable[str]:
    """What the guards found in the data. Runs of one task mostly find the same, so each task gives its highest."""
    for field, sentence in _COUNTED.items():
        highest: dict[str, int] = defaultdict(int)
        for run in runs:
            if run.record and (count := getattr(run.record, field)):
                highest[run.task_label] = max(highest[run.task_label], count)
        if highest:
            tasks = sorted(highest, key=highest.__getitem__, reverse=True)
            yield f"{sentence}: {_listed([f'{highest[task]:,} in {task}' for task in tasks])}."


def _of_panel(panel: Panel) -> Iterable[str]:
    if any(row.strata is None and all(run.samples for run in row.runs) for row in panel.rows):
        yield f"{panel.metric} is not a mean of per-doc scores, so it has no paired test."
    if any(len(set(row.seed_scores)) > 1 and len(row.seed_scores) < _ENOUGH_SEEDS for row in panel.rows):
        yield f"fewer than {_ENOUGH_SEEDS} seeds say little about their spread, so the intervals may be too narrow."
    shots_seen = defaultdict(set)
    for row in panel.rows:
        if row.selected:
            shots_seen[row.selector, row.shots].add(round(row.facts["mean_shots"], 9))
            if row.facts.get("docs_trimmed"):
                yield f"shots were dropped to fit the prompts of {row.model}; see the Trimmed column."
    if any(len(counts) > 1 for counts in shots_seen.values()):
        yield "the models did not all see the same shots, since some prompts were trimmed more than others."
    if _shots_differ(panel):
        yield "runs of one selector and seed chose different shots for different models."
    if any(row.facts.get("twins_found") and _keeps_twins(row.runs[0]) for row in panel.rows):
        yield "twins (pool rows with the doc's own input) could be shots, and a model can copy their answers."


def _like_the_vote(panels: list[Panel]) -> Iterable[str]:
    """Selectors of which the same is true on the same tasks share a sentence."""
    who = "the models" if any(len(panel.models) > 1 for panel in panels) else "the model"
    tasks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for panel in (panel for panel in panels if not panel.members):
        measured = defaultdict(list)
        for row in panel.rows:
            if row.against_vote and row.against_vote.gain:
                measured[row.selector, row.shots].append(row)
        several_counts = len({shots for _, shots in measured}) > 1
        for (name, shots), rows in measured.items():
            if finding := _vote_finding(rows, who):
                tasks[f"{name} at {shot_count(shots)}" if several_counts else name, finding].append(panel.task)
    selectors = defaultdict(list)
    for (name, finding), where in tasks.items():
        selectors[_listed(where), finding].append(name)
    for (listed, finding), names in selectors.items():
        yield f"{listed}: with {_listed(names)}, {finding}"


def _vote_finding(rows: list[Row], who: str) -> str | None:
    """For the models' rows of one selector."""
    indistinct = [row.against_vote.indistinct for row in rows if row.against_vote]
    if not any(indistinct):
        return None
    if not all(indistinct):
        return 'the models marked "like the vote" cannot be told from the shots\' vote.'
    if (record := rows[0].runs[0].record) and record.options.get("balance"):
        return f"{who} cannot be told from the vote of balanced shots, which is a guess. Score more docs."
    return (
        f"{who} cannot be told from the shots' vote, so these scores may only measure the shots. Score more docs or, "
        "on a task with labels, use the option balance=true."
    )


def _keeps_twins(run: Run) -> bool:
    return run.record is not None and run.record.options.get("twins") == "keep"


def _shots_differ(panel: Panel) -> bool:
    """True of EPR run with plain lm_eval, for example, where each model trains a retriever of its own."""
    first: dict[tuple[str, int, object, int], object] = {}
    for run in (run for row in panel.rows for run in row.runs):
        for doc in run.samples.by_filter.get(panel.filter, []) if run.samples else []:
            if doc.shots and not doc.shots.trimmed:
                seen = first.setdefault((run.selector, run.shots, run.seeds[0], doc.id), doc.shots.rows)
                if seen != doc.shots.rows:
                    return True
    return False


def _listed(tasks: list[str]) -> str:
    distinct = list(dict.fromkeys(tasks))
    rest = len(distinct) - _NAMED_TASKS
    return ", ".join(distinct[:_NAMED_TASKS]) + (f" and {rest} more" if rest > 0 else "")
