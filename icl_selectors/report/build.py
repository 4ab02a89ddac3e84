"""From folders of lm-eval output to the report: a panel for each task, group and metric, and what is said of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from statistics import fmean

import numpy as np
from more_itertools import map_reduce, unique_everseen

from icl_selectors.errors import SelectorError
from icl_selectors.report import wording
from icl_selectors.report.audit import Audit, current_audit
from icl_selectors.report.comparisons import add_published, compare_models, compare_selectors
from icl_selectors.report.discovery import find_runs, models_in_order, newest_runs
from icl_selectors.report.labels import ZERO_SHOT, Note, combined, merged, with_options
from icl_selectors.report.notes import caveats, methods
from icl_selectors.report.opening import opening
from icl_selectors.report.panels import AVERAGE, Panel, Ranking, Row
from icl_selectors.report.runs import Run, chosen_keys
from icl_selectors.results.reader import GroupResults
from icl_selectors.results.record import STOCK
from icl_selectors.results.statistics import SOFT_METRICS, Difference, Stratum, interval_from_stderr, score_interval
from icl_selectors.results.study_state import StudyState
from icl_selectors.results.votes import AgainstVote, measure

_MOST_HEADLINE_PANELS = 12
_PROPORTION = re.compile(r"(^|_)(acc|accuracy|exact_match|em|f1|char_bleu)($|_)")


@dataclass
class Report:
    title: str
    panels: list[Panel]
    comparisons: int  # how many differences from the baseline were corrected together
    rankings: list[Ranking]
    opening: list[str]
    notes: list[str]
    problems: list[str]  # those of the notes that say what is missing, unaudited or was kept apart
    methods: str
    published_source: str | None
    audit: Audit | None

    @property
    def is_large(self) -> bool:
        return len(self.panels) > _MOST_HEADLINE_PANELS

    @property
    def headline_panels(self) -> list[Panel]:
        """All panels, or for a large suite those that no group of lm-eval's sums up."""
        if not self.is_large:
            return self.panels
        grouped = {task for panel in self.panels if panel.is_group for task in panel.members}
        return [panel for panel in self.panels if panel.task not in grouped]

    @property
    def deciding(self) -> list[tuple[Row, Row, Difference | None]]:
        """The comparisons on which a study stops early: between models, and of each row with its baseline."""
        found = [one for panel in self.panels for one in (*panel.comparisons("model"), *panel.comparisons("baseline"))]
        return [(one.row, one.other, one.difference) for one in found if one.panel.is_main]


def build_report(
    paths: Sequence[Path],
    *,
    baseline: str | None = None,
    metrics: Sequence[str] = (),
    average: bool = False,
    output: Path | None = None,
) -> Report:
    """An audit is looked for in `output`, and then where the first path is."""
    findings, states = find_runs(paths, metrics)
    study = states[0] if len(states) == 1 else StudyState()
    notes = [f"Selectors that need an LM learned from the scores of {one.scorer}." for one in states if one.scorer]
    runs = newest_runs(findings.runs, notes)
    asked, metrics = metrics, metrics or study.metrics
    tasks = _task_panels(runs, metrics, notes)
    averaged = _average_panel(tasks, notes) if average or study.average else []
    panels = [*_group_panels(findings.groups, runs, metrics, notes), *tasks, *averaged]
    models = models_in_order(runs)
    for panel in panels:
        _sort_rows(panel, models)
        if len(panel.models) > 1 or SOFT_METRICS.get(panel.metric) in metrics:
            _add_soft_scores(panel)
    panels = [shown for panel in panels for shown in _with_soft_table(panel, metrics)]
    if missing := [metric for metric in metrics if metric not in {"all", *(panel.metric for panel in panels)}]:
        # A study goes on without a metric of its own, unless it is to stop early by that one.
        if missing == list(asked) or (study.looks > 1 and metrics[0] in missing):
            raise SelectorError(_no_such_metric(missing, runs))
        notes.append(_no_such_metric(missing, runs))
    _mark_main(panels)
    replays = {
        with_options("replay", run.record.given_options): run.selector
        for run in findings.runs
        if run.record and run.replayed_from
    }
    baseline = replays.get(baseline or study.baseline or "", baseline)
    if not baseline and study.baseline in {run.selector for run in runs}:
        baseline = study.baseline
    elif not baseline and study.baseline:  # it failed, and the rest still get a report
        findings.problems.append(f"The study's baseline, {study.baseline}, has no results.")
    comparisons = compare_selectors(panels, baseline, notes)
    rankings = compare_models(panels)
    if study.published:
        add_published(panels, study.published)
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    audit = current_audit([output or home, home], runs, findings.problems)
    return Report(
        title=study.title or "Few-shot selectors compared",
        panels=panels,
        comparisons=comparisons,
        rankings=rankings,
        opening=opening(panels, rankings) + ([audit.opening()] if audit else []) + _unfinished(states),
        notes=merged(findings.problems + notes + caveats(runs, panels)),
        problems=merged(findings.problems),
        methods=methods(panels, audit),
        published_source=study.published.source if study.published else None,
        audit=audit,
    )


def _unfinished(states: list[StudyState]) -> list[str]:
    cells = [cell for state in states for cell in state.cells]
    if missing := sum(cell.status != "done" for cell in cells):
        return [f"The study is not complete: it has no results for {missing:,} of its {len(cells):,} runs."]
    return []


def _no_such_metric(missing: list[str], runs: list[Run]) -> str:
    known = sorted({key.partition(",")[0] for run in runs for key in run.scores})
    needs = " soft_acc needs --log_samples and a multiple-choice task." if "soft_" in str(missing) else ""
    return f"No run has the metric {' or '.join(missing)}.{needs} They have: {', '.join(known)}"


def _with_soft_table(panel: Panel, metrics: Sequence[str]) -> list[Panel]:
    """soft_acc gets a table only where it is asked for, and always beside that of the task's own metric."""
    if not (panel.soft and panel.soft.metric in metrics):
        return [panel]
    own_first = panel.metric in metrics[: metrics.index(panel.soft.metric)]
    return [panel, panel.soft] if own_first else [panel.soft, panel]


def _mark_main(panels: list[Panel]) -> None:
    groups = [set(panel.members) for panel in panels if panel.is_group]
    for first in unique_everseen(panels, lambda panel: panel.task):
        held = (set(first.members) < tasks if first.members else first.task in tasks for tasks in groups)
        first.is_main = first.task != AVERAGE and not any(held)


def _sort_rows(panel: Panel, models: list[str]) -> None:
    """By model, then shot count, with the selectors that need no thought first and the others as they ran."""
    drawn = [row.selector for row in panel.rows if row.method == "random"]
    selectors = [ZERO_SHOT, STOCK, "random", *drawn, *panel.selectors]
    panel.rows.sort(key=lambda row: (models.index(row.model), row.shots or 0, selectors.index(row.selector)))


def _task_panels(runs: list[Run], metrics: Sequence[str], notes: list[str]) -> list[Panel]:
    panels = []
    for task, same_task in map_reduce(runs, lambda run: run.task_label).items():
        keys = chosen_keys([key for run in same_task for key in run.scores], metrics)
        panels += [_panel(task, key, [run for run in same_task if key in run.scores]) for key in keys]
        for run in same_task:
            if any(key not in run.scores for key in (*keys, *run.task_results.keys)):
                text = "Some runs of {models} with {selectors} lack a finite number for a metric of {tasks}."
                notes.append(Note(text, models=run.model, selectors=run.selector, tasks=task))
    return panels


def _panel(task: str, key: str, runs: list[Run]) -> Panel:
    metric = key.partition(",")[0]
    is_proportion = bool(_PROPORTION.search(metric)) and all(0 <= run.scores[key] <= 1 for run in runs)
    by_row = map_reduce(runs, lambda run: (run.model, run.selector, run.shots))
    rows = [_row(sorted(seeds, key=lambda run: str(run.seeds)), key, is_proportion) for seeds in by_row.values()]
    higher_is_better = runs[0].task_results.higher_is_better.get(metric) is not False
    return Panel(task, key, higher_is_better, is_proportion, rows)


def _row(runs: list[Run], key: str, is_proportion: bool) -> Row:
    """For the seeds of one cell. Where a study was cut short and they differ in their docs, it takes the shared."""
    first, seed_scores = runs[0], [run.scores.get(key, np.nan) for run in runs]
    per_doc = [(run, scores) for run in runs if (scores := run.per_doc(key)) is not None]
    strata, interval, same_docs = None, None, len({run.docs for run in runs}) == 1
    if len(per_doc) == len(runs):
        seeds = [Stratum(scores[None], ids=np.array([doc.id for doc in run.logged_docs])) for run, scores in per_doc]
        shared = reduce(Stratum.shared_with, seeds)
        table = np.vstack([seed.shared_with(shared).scores for seed in seeds])
        strata = [Stratum.of_seeds(table, ids=shared.ids)]
        interval = score_interval(strata, first.looks)
        if not same_docs or key not in first.scores:
            seed_scores = table.mean(axis=1).tolist()
    elif len(set(seed_scores)) == 1 and (stderr := first.task_results.stderrs.get(key)) is not None:
        interval = interval_from_stderr(seed_scores[0], stderr, first.docs, is_proportion=is_proportion)
    facts = wording.facts_of([runs], [1])
    score, vote = fmean(seed_scores), _against_vote(runs, key) if same_docs and key in first.scores else None
    return Row(first.model, first.selector, first.shots, score, interval, seed_scores, strata, facts, runs, vote)


def _group_panels(
    groups: list[tuple[GroupResults, list[Run]]], kept: list[Run], metrics: Sequence[str], notes: list[str]
) -> list[Panel]:
    variants = map_reduce(groups, lambda group: (group[0].name, *(run.task_label for run in group[1])))
    names = [name for name, *_ in variants]
    panels = []
    for position, ((name, *_), same) in enumerate(variants.items()):
        label = name if names.count(name) == 1 else f"{name} #{names[: position + 1].count(name)}"
        for key in chosen_keys([key for group, _ in same for key in group.scores], metrics):
            if panel := _group_panel(label, key, [(group, runs) for group, runs in same if key in group.scores], kept):
                panels.append(panel)
            else:
                text = "Left out, since a group's {key} is not a mean of its tasks' scores: {tasks}."
                notes.append(Note(text, key=key, tasks=label))
    return panels


def _average_panel(panels: list[Panel], notes: list[str]) -> list[Panel]:
    """The unweighted mean of each task's first metric, for the rows that every task has."""
    firsts = list(unique_everseen(panels, lambda panel: panel.task))
    if len(firsts) < 2:
        return []
    one_set_of_docs_each = len({panel.rows[0].runs[0].task for panel in firsts}) == len(firsts)
    if not one_set_of_docs_each or not all(panel.is_proportion and panel.higher_is_better for panel in firsts):
        notes.append("There is no average: it needs each task once, and scored as a proportion.")
        return []
    tables = [{row.cell: row for row in panel.rows} for panel in firsts]
    weights = np.full(len(firsts), 1 / len(firsts))
    shared = [cell for cell in tables[0] if all(cell in table for table in tables)]
    rows = [_combine([table[cell] for table in tables], weights) for cell in shared]
    key = "+".join(dict.fromkeys(panel.metric for panel in firsts)) + ",none"
    return [Panel(AVERAGE, key, True, True, rows, [panel.task for panel in firsts])] if rows else []


def _group_panel(label: str, key: str, groups: list[tuple[GroupResults, list[Run]]], kept: list[Run]) -> Panel | None:
    members = [[run for run in runs if key in run.scores] for _, runs in groups]
    tasks = [run.task_label for run in members[0]]
    if not tasks or any(len(runs) != len(tasks) for runs in members):
        return None
    # Results files do not say how a group was weighted, so take the weighting that gives lm-eval's number.
    scores = np.array([[run.scores[key] for run in runs] for runs in members])
    sizes = np.array([[run.docs or 1 for run in runs] for runs in members])
    reported = [group.scores[key] for group, _ in groups]
    if groups[0][0].weight_by_size is not False and np.allclose(np.average(scores, 1, sizes), reported):
        # A study that stops early does not keep the tasks' proportions.
        weights = np.array([run.all_docs for run in members[0]]) if members[0][0].looks > 1 else sizes[0]
    elif np.allclose(scores.mean(axis=1), reported):
        weights = np.ones(len(tasks))
    else:
        return None
    scored = [run for run in kept if key in run.scores and run.task_label in tasks]
    panels = [_panel(task, key, runs) for task, runs in map_reduce(scored, lambda run: run.task_label).items()]
    parts, rows = {(panel.task, *row.cell): row for panel in panels for row in panel.rows}, {}
    for (group, _), runs in zip(groups, members, strict=True):
        cells = [(run.task_label, run.model, run.selector, run.shots) for run in runs]
        if all(cell in parts for cell in cells):
            row = _combine([parts[cell] for cell in cells], weights / weights.sum())
            if row.interval is None and set(row.runs) == set(runs) and key in group.stderrs:
                row.interval = interval_from_stderr(row.score, group.stderrs[key], row.docs, is_proportion=False)
            rows[row.cell] = row
    is_proportion = all(panel.is_proportion for panel in panels)
    return Panel(label, key, panels[0].higher_is_better, is_proportion, [*rows.values()], tasks) if rows else None


def _add_soft_scores(panel: Panel) -> None:
    """Gives a panel of accuracies its twin by soft_acc, with the rows whose samples have their choices' scores."""
    if panel.metric not in SOFT_METRICS:
        return
    key = f"{SOFT_METRICS[panel.metric]},{panel.filter}"
    for row in panel.rows:
        if row.strata and all(key not in run.scores for run in row.runs):
            parts = [_row(seeds, key, is_proportion=True) for seeds in row.by_task]
            if all(part.strata for part in parts):
                row.soft = _combine(parts, np.array([one.weight for one in row.strata])) if panel.members else parts[0]
    if rows := [row.soft for row in panel.rows if row.soft]:
        panel.soft = replace(panel, key=key, rows=rows, rankings=[])


def _combine(parts: list[Row], weights: np.ndarray) -> Row:
    strata = None
    if all(part.strata for part in parts):
        strata = [replace(part.strata[0], weight=w) for part, w in zip(parts, weights, strict=True) if part.strata]
    seed_scores = []
    if len({len(part.seed_scores) for part in parts}) == 1:
        seed_scores = (weights @ np.array([part.seed_scores for part in parts])).tolist()
    selected = [part for part in parts if part.runs[0].selected]
    selector = combined([part.selector for part in selected or parts], len(parts))
    copying = [part.against_vote.tasks[0] for part in parts if part.against_vote]
    shot_counts = {part.shots for part in parts if part.shots} or {0}
    return Row(
        model=parts[0].model,
        selector=selector,
        shots=shot_counts.pop() if len(shot_counts) == 1 else None,
        score=float(weights @ [part.score for part in parts]),
        interval=score_interval(strata, parts[0].looks) if strata else None,
        seed_scores=seed_scores,
        strata=strata,
        facts=wording.facts_of([part.runs for part in parts], weights.tolist()),
        runs=[run for part in parts for run in part.runs],
        against_vote=AgainstVote(copying, weights.tolist()) if len(copying) == len(parts) else None,
    )


def _against_vote(runs: list[Run], key: str) -> AgainstVote | None:
    """For the seeds of one row. It is worked out from the samples, so older results have it too."""
    if any(run.record is None or run.record.vote_accuracy is None for run in runs):  # as where answers are letters
        return None
    metric, _, filter_name = key.partition(",")
    seeds = [run.samples.get(filter_name, []) for run in runs]
    ballots = [[doc.ballot for doc in docs] for docs in seeds]
    copying = measure(ballots, [[doc.metrics.get(metric) for doc in docs] for docs in seeds], metric)
    return AgainstVote([copying]) if copying else None
