"""What a reader must know before trusting a number."""

import re
from collections import defaultdict
from collections.abc import Iterable

from icl_selectors.core.plural import counted
from icl_selectors.core.record import CONTAMINATION_REMEDY, Record
from icl_selectors.report import wording
from icl_selectors.report.labels import listed
from icl_selectors.report.notes import Note
from icl_selectors.report.panels import Panel
from icl_selectors.report.replays import same_shots
from icl_selectors.report.runs import Run

_ENOUGH_SEEDS = 5
_COUNTED = {
    "merged_rows": "Pool rows that repeat an earlier row's question, and were merged with it",
    "merged_rows_that_disagree": "Merged rows whose answer differs from the one that was kept",
    "rows_without_answer": "Pool rows with an empty answer, which are never shots",
    "docs_with_near_copy": "Docs with a near-copy among their shots, from which a model can copy the answer (the most "
    "for any selector)",
    "docs_with_answer_in_shots": "Docs with their own answer among their shots (the most for any selector)",
}


def caveats(runs: list[Run], panels: list[Panel], is_audited: bool) -> list[str]:
    """One for each run or panel that it is true of, for `notes.merged` to join."""
    tasks = [panel for panel in panels if not panel.members]
    of_runs = (note for run in runs for note in _of_run(run))
    of_panels = (note for panel in tasks for note in _of_panel(panel))
    return [
        *_empty_answers(runs),
        *_no_better_than_the_vote(tasks),
        *_warnings(runs),
        *of_runs,
        *of_panels,
        *_counts(runs),
        *([] if is_audited else _remedy(runs)),
    ]


def _empty_answers(runs: list[Run]) -> Iterable[str]:
    if found := sorted((run for run in runs if run.empty_answers), key=lambda run: -run.empty_answers / run.docs):
        worst = found[0]
        yield (
            f"Answers of {listed(run.model for run in found)} on {listed(run.task_label for run in found)} were empty, "
            f"for {'up to ' * (len(found) > 1)}{worst.empty_answers:,} of {counted(worst.docs, 'doc')}. A model that "
            "starts with a stop sequence, such as a new line, gives none: check the task's `until` and the chat "
            "template."
        )


def _no_better_than_the_vote(panels: list[Panel]) -> Iterable[str]:
    judged = [(panel, row, verdict) for panel in panels for row in panel.rows if (verdict := wording.vote_verdict(row))]
    found = [(panel, row) for panel, row, verdict in judged if verdict in (wording.LIKE_VOTE, wording.BELOW_VOTE)]
    if not found:
        return
    balanced = {panel.task for panel in panels for row in panel.rows if "balance" in row.runs[0].changed_options}
    advice = []
    if any(wording.vote_verdict(row) == wording.LIKE_VOTE and row.runs[0].limited for _, row in found):
        advice.append("More docs may tell the two apart.")
    if any(panel.task not in balanced and row.runs[0].is_multiple_choice for panel, row in found):
        advice.append("Where a task has labels, the option balance=true makes the vote a guess.")
    yield " ".join(
        [
            wording.VOTE,
            f"In {len(found):,} of {counted(len(judged), 'row')} the model does no better than that, so the score may "
            f"say little about the model: see the verdicts of {listed(row.model for _, row in found)} with "
            f"{listed(row.selector for _, row in found)} on {listed(panel.task for panel, _ in found)}.",
            *advice,
        ]
    )


def _warnings(runs: list[Run]) -> Iterable[str]:
    """What the runs said as they selected, once for all that differ only in their figures and quotations."""
    alike = defaultdict(list)
    for run in runs:
        for warning in run.record.warnings if run.record else ():
            alike[re.sub(r"[\d,]+|(?<!\w)'.*?'", "", warning)].append((run, warning))
    for same in alike.values():
        first, warning = same[0]
        where = f"On {listed(run.task_label for run, _ in same)}, with {listed(run.selector for run, _ in same)}"
        varies = any(other != warning for _, other in same)
        yield f"{where}: {warning}" + f" These figures are for {first.selector} on {first.task_label}." * varies


def _of_run(run: Run) -> Iterable[Note]:
    if run.record:
        yield from _of_selection(run, run.record) if run.selected else _of_stock_shots(run, run.record)
    if run.samples is None:
        yield _on(run, "some runs have no samples (--log_samples). Their docs are unknown, so they are never paired.")
    if run.limited:
        yield _on(run, "only some of the docs were scored, and the first docs of a split need not be typical of it.")


def _of_stock_shots(run: Run, record: Record) -> Iterable[Note]:
    if record.reason and run.shots:
        text = "{selectors} was asked for, but lm-eval chose the shots, so the row is named {name} ({reason})."
        yield _on(run, text, selectors=record.selector, name=run.selector, reason=record.reason)
    elif record.reason:
        yield _on(run, "{selectors} was asked for, but the task ran with no shots.", selectors=record.selector)
    if run.shots and record.mean_shots < record.shots_requested:
        yield _on(run, "the pool is small, so {selectors} got fewer shots than were asked for.", selectors=run.selector)


def _of_selection(run: Run, record: Record) -> Iterable[Note]:
    if seen := record.evaluation_docs_trained_on:
        text = "{selectors} trained on the inputs of {docs}, and so saw their answers."
        yield _on(run, text, selectors=run.selector, docs=counted(seen, "evaluation doc"))
    if record.folds:
        text = (
            "{selectors} learned from other docs of the evaluation split, in folds. Such scores are not comparable "
            "with those from a separate pool."
        )
        yield _on(run, text, selectors=run.selector)
    if run.replayed_from:
        yield Note(
            "Runs of {selectors} replayed saved shots, from {files}.", selectors=run.selector, files=run.replayed_from
        )
    for option, reason in record.controls_ignored.items():
        text = '{option} was asked for and not applied, so the row is marked "without {option}" ({reason}).'
        yield _on(run, text, option=option, reason=reason)


def _of_panel(panel: Panel) -> Iterable[Note]:
    selected = [row for row in panel.rows if row.selected]
    shots_seen = defaultdict(set)
    for row in selected:
        shots_seen[row.selector, row.shots].add(round(row.facts.get("mean_shots", 0), 9))
    for row in panel.rows:
        run = row.runs[0]
        if row.strata is None and all(run.samples for run in row.runs):
            yield _on(run, "{metric} is not a mean of per-doc scores, so it has no paired test.", metric=panel.metric)
        if len(set(row.seed_scores)) > 1 and len(row.seed_scores) < _ENOUGH_SEEDS:
            yield _on(run, f"with fewer than {_ENOUGH_SEEDS} seeds, the intervals may be too narrow.")
        if row.facts.get("docs_trimmed"):
            uneven = any(len(counts) > 1 for counts in shots_seen.values())
            so = ", so the models did not all see the same shots" if uneven else ""
            yield _on(run, "shots were dropped to fit the prompts of {models}{so}.", models=row.model, so=so)
        if row.facts.get("twins_found") and run.options.get("twins") == "keep":
            yield _on(
                run, "pool rows with the doc's own input (twins) could be shots, and a model can copy their answers."
            )
    # True of EPR run with plain lm_eval, for example, where each model trains a retriever of its own.
    first: dict[tuple[str, int, object], Run] = {}
    for run in (run for row in selected for run in row.runs):
        if same_shots(first.setdefault((run.selector, run.shots, run.seeds[0]), run), run) is False:
            yield _on(run, "runs of {selectors} chose different shots for different models.", selectors=run.selector)


def _on(run: Run, template: str, **blanks: object) -> Note:
    return Note("On {tasks}, " + template, tasks=run.task_label, **blanks)


def _counts(runs: list[Run]) -> Iterable[str]:
    """What the guards found in the data. Runs of one task mostly find the same, so each task gives its highest."""
    for field, sentence in _COUNTED.items():
        highest: dict[str, int] = defaultdict(int)
        for run in runs:
            if run.record and (count := getattr(run.record, field)):
                highest[run.task_label] = max(highest[run.task_label], count)
        if highest:
            tasks = sorted(highest, key=highest.__getitem__, reverse=True)
            yield f"{sentence}: {listed(f'{highest[task]:,} in {task}' for task in tasks)}."


def _remedy(runs: list[Run]) -> Iterable[str]:
    if any(run.record and (run.record.docs_with_near_copy or run.record.docs_with_answer_in_shots) for run in runs):
        yield f"Where shots may give docs away, {CONTAMINATION_REMEDY}"
