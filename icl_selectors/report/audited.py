"""A stored audit laid over the runs as they are now: the suspect docs of each task, and the scores without them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from icl_selectors.core.plural import counted
from icl_selectors.core.statistics import Difference, Interval, Stratum, paired_difference, score_interval
from icl_selectors.errors import SelectorError
from icl_selectors.report.audit_file import AUDIT_FILE, Pair, StoredAudit, read_audit
from icl_selectors.report.labels import listed
from icl_selectors.report.notes import Note
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.runs import Run
from icl_selectors.report.samples import TextTable
from icl_selectors.report.shown import ShownDoc, shown_in

_STALE = "The audit is not shown for {tasks}, whose shots have changed since. Run `icl-select audit` again."
_UNAUDITED = "On {tasks}, {selector} is unaudited, since its shots are not recorded. They may hold the docs too."


@dataclass
class Suspect:
    doc: ShownDoc
    pair: Pair
    selectors: list[str] = field(default_factory=list)  # those that showed this shot to this doc

    @property
    def shot(self) -> tuple[int, str, str]:
        return self.doc.shots[self.pair.shot]


@dataclass
class TaskAudit:
    suspects: list[Suspect]  # the likeliest first
    set_aside: np.ndarray  # for each doc, whether any run gave it a suspect shot
    cleared: int  # the other docs that have a shot which is alike
    flagged: Mapping[int, set[int]]  # by the `id` of each audited run, the docs that its own shots made suspect


@dataclass
class Part:
    """A row's score on some of the docs."""

    row: Row
    name: str  # all, suspect or other
    docs: int
    score: float | None = None
    interval: Interval | None = None
    difference: Difference | None = None


@dataclass
class Audit:
    stored: StoredAudit
    tasks: dict[str, TaskAudit]

    def of(self, panel: Panel) -> list[TaskAudit]:
        """Empty unless all the panel's tasks are audited."""
        names = panel.members or [panel.task]
        return [self.tasks[name] for name in names] if all(name in self.tasks for name in names) else []

    def opening(self) -> str:
        found = {name: int(task.set_aside.sum()) for name, task in self.tasks.items()}
        docs, tasks = counted(sum(len(task.set_aside) for task in self.tasks.values()), "doc"), listed(found)
        if not any(found.values()):
            return f"In the recorded shots, an audit finds none of the {docs} of {tasks} suspect."
        return (
            f"An audit suspects that {sum(found.values()):,} of the {docs} of {tasks} are given away by their shots, "
            "so read its scores on the other docs."
        )

    def flagged(self, row: Row) -> int | None:
        """The docs that the row's own shots made suspect, with any seed. None where some of its shots are unknown."""
        found = [(run, self.tasks[run.task_label].flagged.get(id(run))) for run in row.runs]
        if any(run.shots and docs is None for run, docs in found):
            return None
        return len({(run.task_label, doc) for run, docs in found for doc in docs or ()})

    def parts(self, row: Row) -> list[Part]:
        aside = self._set_aside(row)
        whole = Part(row, "all", len(aside), row.score, row.interval, row.difference)
        if aside.all() or not aside.any():
            return [whole]
        return [whole, self._part(row, "suspect", aside), self._part(row, "other", ~aside)]

    def _set_aside(self, row: Row) -> np.ndarray:
        return np.concatenate([self.tasks[task].set_aside for task in _tasks(row)])

    def _part(self, row: Row, name: str, kept: np.ndarray) -> Part:
        part = Part(row, name, int(kept.sum()))
        if row.strata:
            strata = [_pooled(row.strata, kept)]
            part.score, part.interval = float(strata[0].scores.mean()), score_interval(strata)
            if row.difference and row.baseline and row.baseline.strata:
                part.difference = paired_difference(strata, [_pooled(row.baseline.strata, kept)])
        return part


def _tasks(row: Row) -> list[str]:
    """In the order of its strata."""
    return list(dict.fromkeys(run.task_label for run in row.runs))


def _pooled(strata: Sequence[Stratum], kept: np.ndarray) -> Stratum:
    """A group's docs as one task's: apart, tasks with one or two suspects each would seem to have no spread."""
    seeds = max(len(stratum.scores) for stratum in strata)
    tables = [one.scores if len(one.scores) == seeds else np.tile(one.doc_means, (seeds, 1)) for one in strata]
    return Stratum.of_seeds(np.hstack(tables)[:, kept])


def current_audit(folders: Sequence[Path], runs: Sequence[Run], texts: TextTable, notes: list[str]) -> Audit | None:
    """From the first folder that has one. A task is left out if it has shots that the audit did not see."""
    if not (paths := [folder / AUDIT_FILE for folder in folders if (folder / AUDIT_FILE).exists()]):
        return None
    try:
        audit = Audit(read_audit(paths[0]), {})
    except SelectorError as error:
        notes.append(f"No audit is shown: {error}")
        return None
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task_label].append(run)
    for task, same_task in by_task.items():
        if (found := _task_audit(audit.stored, same_task, texts)) is None:
            notes.append(Note(_STALE, tasks=task))
            continue
        if found.flagged:
            audit.tasks[task] = found
        unknown = (run for run in same_task if run.shots and id(run) not in found.flagged)
        notes += [Note(_UNAUDITED, tasks=task, selector=run.selector) for run in unknown]
    notes += audit.stored.warnings if audit.tasks else []
    return audit if audit.tasks else None


def _task_audit(stored: StoredAudit, runs: list[Run], texts: TextTable) -> TaskAudit | None:
    suspects: dict[object, Suspect] = {}
    flagged, cleared = {}, set()
    docs: dict[int, ShownDoc] = {}
    for run in runs:
        if (shown := shown_in(run, texts)) is None:
            continue
        if (finding := stored.findings.get(shown.digest())) is None:
            return None
        docs = {doc.id: doc for doc in shown.docs}
        flagged[id(run)] = {pair.doc for pair in finding.suspects}
        cleared.update(finding.cleared)
        for new in (Suspect(docs[pair.doc], pair) for pair in finding.suspects):
            suspect = suspects.setdefault((new.doc.id, new.shot), new)
            suspect.selectors += [] if run.selector in suspect.selectors else [run.selector]
    aside = set().union(*flagged.values())
    ranked = sorted(suspects.values(), key=lambda one: (one.pair.reason != "both", -one.pair.likeness, one.doc.id))
    return TaskAudit(ranked, np.array([doc in aside for doc in docs]), len(cleared - aside), flagged)
