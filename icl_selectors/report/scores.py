"""Turns runs into one panel for each task and metric, merging the seeds of a row."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from icl_selectors.core.statistics import Stratum, interval_from_stderr, score_interval
from icl_selectors.errors import SelectorError
from icl_selectors.report import columns
from icl_selectors.report.notes import Note
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.runs import Run
from icl_selectors.report.votes import against_vote, vote_accuracy

_PROPORTION = re.compile(r"(^|_)(acc|accuracy|exact_match|em|f1|char_bleu)($|_)")


def newest_runs(runs: list[Run], notes: list[str]) -> list[Run]:
    """Keeps one run of each cell. Choosing the best would flatter it, and repeats are not new evidence."""
    repeats = defaultdict(list)
    for run in runs:
        repeats[run.task_label, run.model, run.selector, run.shots, run.seeds].append(run)
    for (task, model, selector, *_), same in repeats.items():
        if len(same) > 1:
            agreement = "the same" if all(run.scores == same[0].scores for run in same) else "different"
            text = (
                "{models} with {selectors} ran {times} times on {tasks}, with {agreement} scores. "
                "The newest run is shown, or the newest with samples."
            )
            notes.append(Note(text, models=model, selectors=selector, tasks=task, times=len(same), agreement=agreement))
    return [max(same, key=lambda run: (run.samples is not None, run.date)) for same in repeats.values()]


def chosen_keys(available: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """The wanted metrics that a task has, or else its first, under every filter."""
    names = [key.partition(",")[0] for key in available]
    wanted = names if "all" in metrics else [metric for metric in metrics if metric in names] or names[:1]
    return [key for metric in dict.fromkeys(wanted) for key in available if key.partition(",")[0] == metric]


def task_panels(runs: list[Run], metrics: Sequence[str], notes: list[str]) -> list[Panel]:
    known = sorted({key.partition(",")[0] for run in runs for key in run.scores})
    if metrics and not set(metrics) & {"all", *known}:
        raise SelectorError(f"No run has the metric {' or '.join(metrics)}. They have: {', '.join(known)}")
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task_label].append(run)
    panels = []
    for task, same_task in by_task.items():
        available = list(dict.fromkeys(key for run in same_task for key in run.scores))
        for key in chosen_keys(available, metrics):
            panels.append(_panel(task, key, [run for run in same_task if key in run.scores]))
        for run in same_task:
            if not run.scores or any(key not in run.scores for key in chosen_keys(available, metrics)):
                text = "Some runs of {models} with {selectors} lack a finite score on {tasks}."
                notes.append(Note(text, models=run.model, selectors=run.selector, tasks=task))
    return panels


def _panel(task: str, key: str, runs: list[Run]) -> Panel:
    metric = key.partition(",")[0]
    is_proportion = bool(_PROPORTION.search(metric)) and all(0 <= run.scores[key] <= 1 for run in runs)
    by_row = defaultdict(list)
    for run in runs:
        by_row[run.model, run.selector, run.shots].append(run)
    rows = [_row(sorted(seeds, key=lambda run: str(run.seeds)), key, is_proportion) for seeds in by_row.values()]
    return Panel(task, key, runs[0].docs, runs[0].higher_is_better.get(metric) is not False, is_proportion, rows)


def _row(runs: list[Run], key: str, is_proportion: bool) -> Row:
    first, seed_scores = runs[0], [run.scores[key] for run in runs]
    per_doc = [scores for run in runs if (scores := _per_doc_scores(run, key)) is not None]
    strata, interval = None, None
    if len(per_doc) == len(runs):
        strata = [Stratum.of_seeds(np.stack(per_doc))]
        interval = score_interval(strata)
    elif len(set(seed_scores)) == 1 and key in first.stderrs:
        interval = interval_from_stderr(seed_scores[0], first.stderrs[key], first.docs, is_proportion=is_proportion)
    facts = columns.over_seeds([_facts(run) for run in runs])
    row = Row(first.model, first.selector, first.shots, fmean(seed_scores), interval, seed_scores, strata, facts, runs)
    row.against_vote = against_vote(runs, key)
    return row


def _per_doc_scores(run: Run, key: str) -> np.ndarray | None:
    """None unless the score is their mean: perplexity also logs one number for each doc."""
    metric, _, filter_name = key.partition(",")
    scores = run.samples.scores(metric, filter_name) if run.samples else None
    return scores if scores is not None and np.isclose(scores.mean(), run.scores[key]) else None


def _facts(run: Run) -> dict[str, float]:
    """Only what the record holds, so that no default passes for a measurement."""
    held = run.record.stored() if run.record else {}
    held |= {"vote_accuracy": vote_accuracy(run), "prompt_tokens": run.prompt_tokens}
    if run.replayed_from:
        held.pop("cold_seconds", None)  # what reading a file took is not the cost of the selector that wrote it
    fields = [column.field for column in columns.COLUMNS if run.selected or not column.needs_selector]
    return {field: held[field] for field in fields if held.get(field) is not None}
