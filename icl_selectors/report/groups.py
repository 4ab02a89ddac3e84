"""Panels that span tasks: lm-eval's groups, and the plain average."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from icl_selectors.core.statistics import Stratum, score_interval
from icl_selectors.report import columns
from icl_selectors.report.labels import combined
from icl_selectors.report.notes import Note
from icl_selectors.report.panels import AVERAGE, Panel, Row
from icl_selectors.report.runs import GroupRun, Run
from icl_selectors.report.scores import chosen_keys, task_panels
from icl_selectors.report.votes import over_tasks


def group_panels(groups: list[GroupRun], kept: list[Run], metrics: Sequence[str], notes: list[str]) -> list[Panel]:
    variants = defaultdict(list)
    for group in groups:
        variants[group.name, tuple(run.task_label for run in group.members)].append(group)
    names = [name for name, _ in variants]
    panels = []
    for position, ((name, _), same) in enumerate(variants.items()):
        label = name if names.count(name) == 1 else f"{name} #{names[: position + 1].count(name)}"
        for key in chosen_keys(list(dict.fromkeys(key for group in same for key in group.scores)), metrics):
            if panel := _group_panel(label, key, [group for group in same if key in group.scores], kept):
                panels.append(panel)
            else:
                text = "Left out, since a group's {key} is not a mean of its tasks' scores: {tasks}."
                notes.append(Note(text, key=key, tasks=label))
    return panels


def average_panel(panels: list[Panel], notes: list[str]) -> list[Panel]:
    """The unweighted mean of each task's first metric, for the rows that every task has."""
    firsts = list({panel.task: panel for panel in reversed(panels)}.values())[::-1]
    if len(firsts) < 2:
        return []
    one_set_of_docs_each = len({panel.rows[0].runs[0].task for panel in firsts}) == len(firsts)
    if not one_set_of_docs_each or not all(panel.is_proportion and panel.higher_is_better for panel in firsts):
        notes.append("There is no average: it needs each task once, and scored as a proportion.")
        return []
    tables = [_by_cell(panel) for panel in firsts]
    weights = np.full(len(firsts), 1 / len(firsts))
    shared = [cell for cell in tables[0] if all(cell in table for table in tables)]
    rows = [_combine([table[cell] for table in tables], weights) for cell in shared]
    key = "+".join(dict.fromkeys(panel.metric for panel in firsts)) + ",none"
    return [_spanning(AVERAGE, key, firsts, rows)] if rows else []


def _group_panel(label: str, key: str, groups: list[GroupRun], kept: list[Run]) -> Panel | None:
    members = [[run for run in group.members if key in run.scores] for group in groups]
    tasks = [run.task_label for run in members[0]]
    if not tasks or any(len(runs) != len(tasks) for runs in members):
        return None
    # Results files do not say how a group was weighted, so take the weighting that gives lm-eval's number.
    scores = np.array([[run.scores[key] for run in runs] for runs in members])
    sizes = np.array([run.docs for run in members[0]])
    candidates = (sizes / sizes.sum(), np.full(len(sizes), 1 / len(sizes)))
    weights = next((w for w in candidates if np.allclose(scores @ w, [group.scores[key] for group in groups])), None)
    if weights is None:
        return None
    scored = [run for run in kept if run.task_label in tasks and key in run.scores]
    by_task = {panel.task: panel for panel in task_panels(scored, [key.partition(",")[0]], []) if panel.key == key}
    if len(by_task) != len(tasks):
        return None
    tables = {task: _by_cell(panel) for task, panel in by_task.items()}
    rows = {}
    for runs in members:
        parts = [tables[run.task_label].get((run.model, run.selector, run.shots)) for run in runs]
        if all(parts):
            row = _combine([part for part in parts if part], weights)
            rows[row.model, row.selector, row.shots] = row
    return _spanning(label, key, [by_task[task] for task in tasks], list(rows.values())) if rows else None


def _by_cell(panel: Panel) -> dict[tuple[str, str, int | None], Row]:
    return {(row.model, row.selector, row.shots): row for row in panel.rows}


def _spanning(name: str, key: str, parts: list[Panel], rows: list[Row]) -> Panel:
    docs, is_proportion = sum(part.docs for part in parts), all(part.is_proportion for part in parts)
    return Panel(name, key, docs, parts[0].higher_is_better, is_proportion, rows, [part.task for part in parts])


def _combine(parts: list[Row], weights: np.ndarray) -> Row:
    strata = None
    if all(part.strata for part in parts):
        strata = [Stratum(part.strata[0].scores, w) for part, w in zip(parts, weights, strict=True) if part.strata]
    seed_scores = []
    if len({len(part.seed_scores) for part in parts}) == 1:
        seed_scores = (weights @ np.array([part.seed_scores for part in parts])).tolist()
    selected = [part for part in parts if part.selected]
    selector = combined([part.selector for part in selected or parts], len(parts))
    copying = [part.against_vote.tasks[0] for part in parts if part.against_vote]
    shot_counts = {part.shots for part in parts if part.shots} or {0}
    return Row(
        model=parts[0].model,
        selector=selector,
        shots=shot_counts.pop() if len(shot_counts) == 1 else None,
        score=float(weights @ [part.score for part in parts]),
        interval=score_interval(strata) if strata else None,
        seed_scores=seed_scores,
        strata=strata,
        facts=columns.over_tasks([part.facts for part in parts], weights.tolist()),
        runs=[run for part in parts for run in part.runs],
        against_vote=over_tasks(copying, weights) if len(copying) == len(parts) else None,
    )
