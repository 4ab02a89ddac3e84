"""From folders of lm-eval output to everything that the report says."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icl_selectors.core.record import STOCK
from icl_selectors.core.study_state import StudyState
from icl_selectors.report.audited import Audit, current_audit
from icl_selectors.report.baselines import compare_selectors
from icl_selectors.report.caveats import caveats
from icl_selectors.report.checkpoints import models_in_order
from icl_selectors.report.comparisons import compare_models
from icl_selectors.report.discovery import find_runs
from icl_selectors.report.groups import average_panel, group_panels
from icl_selectors.report.labels import ZERO_SHOT, with_options
from icl_selectors.report.methods import methods
from icl_selectors.report.notes import merged
from icl_selectors.report.opening import opening
from icl_selectors.report.panels import Panel
from icl_selectors.report.published import add_published
from icl_selectors.report.runs import Run
from icl_selectors.report.samples import TextTable
from icl_selectors.report.scores import newest_runs, task_panels

_MOST_HEADLINE_PANELS = 12


@dataclass
class Report:
    title: str
    panels: list[Panel]
    comparisons: int  # how many differences from the baseline were corrected together
    opening: list[str]
    notes: list[str]
    methods: str
    texts: TextTable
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


def build_report(
    paths: Sequence[Path],
    *,
    baseline: str | None = None,
    metrics: Sequence[str] = (),
    average: bool = False,
    output: Path | None = None,
) -> Report:
    """An audit is looked for in `output`, and then where the first path is."""
    findings, states = find_runs(paths)
    study = states[0] if len(states) == 1 else StudyState()
    notes = findings.notes
    runs = newest_runs(findings.runs, notes)
    metrics = metrics or _usable_metrics(study, runs, notes)
    tasks = task_panels(runs, metrics, notes)
    averaged = average_panel(tasks, notes) if average or study.average else []
    panels = [*group_panels(findings.groups, runs, metrics, notes), *tasks, *averaged]
    models = models_in_order(runs)
    for panel in panels:
        _sort_rows(panel, models)
    replays = {
        with_options("replay", run.record.given_options): run.selector
        for run in findings.runs
        if run.record and run.replayed_from
    }
    baseline = replays.get(baseline or study.baseline or "") or baseline or _usable_baseline(study, runs, notes)
    comparisons = compare_selectors(panels, baseline, notes)
    compare_models(panels)
    if study.published:
        add_published(panels, study.published)
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    audit = current_audit([output or home, home], runs, findings.texts, notes)
    return Report(
        title=study.title or "Few-shot selectors compared",
        panels=panels,
        comparisons=comparisons,
        opening=opening(panels) + ([audit.opening()] if audit else []) + _unfinished(states),
        notes=merged(notes + caveats(runs, panels, is_audited=audit is not None)),
        methods=methods(panels, audit),
        texts=findings.texts,
        published_source=study.published.source if study.published else None,
        audit=audit,
    )


def _unfinished(states: list[StudyState]) -> list[str]:
    cells = [cell for state in states for cell in state.cells]
    missing = sum(cell.status != "done" for cell in cells)
    return (
        [f"The study is not complete: it has no results for {missing:,} of its {len(cells):,} runs."] if missing else []
    )


def _usable_baseline(study: StudyState, runs: list[Run], notes: list[str]) -> str | None:
    """A study whose baseline failed still gets a report of the rest."""
    if study.baseline and all(run.selector != study.baseline for run in runs):
        notes.append(f"The study's baseline, {study.baseline}, has no results.")
        return None
    return study.baseline


def _usable_metrics(study: StudyState, runs: list[Run], notes: list[str]) -> list[str]:
    known = {"all", *(key.partition(",")[0] for run in runs for key in run.scores)}
    notes += [f"No run has the study's metric {metric}." for metric in study.metrics if metric not in known]
    return [metric for metric in study.metrics if metric in known]


def _sort_rows(panel: Panel, models: list[str]) -> None:
    """By model, then shot count, with the selectors that need no thought first and the others as they ran."""
    drawn = [row.selector for row in panel.rows if row.method == "random"]
    selectors = [ZERO_SHOT, STOCK, "random", *drawn, *panel.selectors]
    panel.rows.sort(key=lambda row: (models.index(row.model), row.shots or 0, selectors.index(row.selector)))
