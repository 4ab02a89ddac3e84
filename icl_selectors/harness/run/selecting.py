"""Decides for each task of a run whether it gets selected shots, and ranks them."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.evaluator_utils import get_sample_size

from icl_selectors.core.garbage import rare_full_collections
from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import NoEffectError, SelectorError, UnsuitableTaskError, log
from icl_selectors.harness.protocols import Task, TaskManager
from icl_selectors.harness.run import sharing
from icl_selectors.harness.run.assignments import Assignment, assign
from icl_selectors.harness.run.replaying import selection_kind
from icl_selectors.harness.run.stock_task import StockTask
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.sources import Sources
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.rehearsal import rehearsal
from icl_selectors.selectors.registry import Sampler, selector_class, stock_name

Samples = Mapping[str, Sequence[int]]
Visitor = Callable[[TaskSelection, Sequence[int], int], None]  # of a task, its docs' positions and its number of shots


@dataclass(frozen=True)
class RunSettings:
    sampler: Sampler | None
    options: Mapping[str, Any]
    scorer: Scorer | None
    num_fewshot: int | None
    limit: float | None
    samples: Samples | None
    seed: int | None
    dry_run: Visitor | None = None  # is given each task in place of ranking its shots


@rare_full_collections()
def select_for(
    loaded: Mapping[str, Any], request: RunSettings, manager: TaskManager | None = None
) -> tuple[dict[str, TaskSelection], dict[str, StockTask]]:
    """The tasks with selected shots, and those that keep lm-eval's. Every task is checked before any is worked on."""
    assigned = assign(loaded, request.sampler, request.options, request.num_fewshot, manager)
    run = _Selecting(loaded["tasks"], assigned, request)
    try:
        run.read(Library(Sources(manager, loaded)))
        run.attach()
        if request.dry_run:
            run.visit(request.dry_run)
        else:
            run.rehearse()
            run.rank()
    finally:
        if encoders := sys.modules.get("icl_selectors.encoding.forward"):
            encoders.unload()
    for name, assignment in assigned.items():
        (run.selected.get(name) or run.stock[name]).record.update(assignment.notes)
    return run.selected, run.stock


class _Selecting:
    def __init__(self, tasks: Mapping[str, Task], assigned: Mapping[str, Assignment], request: RunSettings) -> None:
        self._tasks, self._assigned, self._request = tasks, assigned, request
        baselines = {name: stock_name(one.sampler) for name, one in assigned.items()}
        self._samplers = {name: one.sampler for name, one in assigned.items() if not baselines[name]}
        self.selected: dict[str, TaskSelection] = {}
        self.stock = {name: StockTask(tasks[name], baseline) for name, baseline in baselines.items() if baseline}
        self._work: dict[str, tuple[Sequence[int], int]] = {}
        self._sharing: dict[object, list[str]] = defaultdict(list)

    def read(self, library: Library) -> None:
        request, shots = self._request, {}
        for name, sampler in self._samplers.items():
            with self._keeping_stock([name]):
                shots[name] = _shots(self._tasks[name], request.num_fewshot, selection_kind(sampler).restores_shots)
        library.read_docs_first(self._tasks[name] for name in shots)
        seed = DEFAULT_OTHER_SEED if request.seed is None else request.seed
        for name, count in shots.items():
            with self._keeping_stock([name]):
                sampler, options = self._samplers[name], self._assigned[name].options
                selection = selection_kind(sampler)(self._tasks[name], sampler, options, seed, library)
                positions = _positions(selection, request.limit, (request.samples or {}).get(name))
                self._work[name] = (positions, count or selection.default_shots)
                self.selected[name] = selection
                self._sharing[sharing.sharing_key(selection)].append(name)
        refuse_ignored_controls(self.selected.values())

    def attach(self) -> None:
        for names in self._sharing.values():
            with self._keeping_stock(names):
                sharing.attach([self.selected[name] for name in names], self._request.scorer)
                for name in names:
                    self.selected[name].source.check(self._work[name][1])
        if not self.selected and any("pool" in one.options for one in self._assigned.values()):
            self._stop_at_a_refusal()  # a slip in it must not pass for a finished run
        for kept in self.stock.values():
            if kept.error:
                kept.warn()

    def visit(self, visitor: Visitor) -> None:
        for name, selection in self.selected.items():
            visitor(selection, *self._work[name])

    def rehearse(self) -> None:
        """An engine scores for all the tasks in one start. They share its time by their numbers of docs."""
        started, docs = time.perf_counter(), {}
        with rehearsal():
            for name, selection in list(self.selected.items()):
                if isinstance(source := selection.source, Pipeline):
                    with self._keeping_stock([name]):
                        docs[name] = source.rehearse(selection.rows.queries, *self._work[name])
                    if name in self.stock:
                        self.stock[name].warn()
        seconds_a_doc = (time.perf_counter() - started) / max(1, sum(docs.values()))
        for name, count in docs.items():
            self.selected[name].record.seconds += count * seconds_a_doc

    def rank(self) -> None:
        """A scorer stays loaded for as long as one task after another asks it."""
        loaded: list[Scorer] = []
        try:
            for name in [name for names in self._sharing.values() for name in names if name in self.selected]:
                selection = self.selected[name]
                needed = selection.source.scorers()
                for scorer in loaded:
                    if scorer not in needed:
                        scorer.release()
                loaded = needed
                log.info(f"{name}: selecting {self._work[name][1]} shots with {selection.record.selector}.")
                with self._keeping_stock([name]):
                    selection.select(*self._work[name])
                if name in self.stock:
                    self.stock[name].warn()
                selection.drop_selector()
        finally:
            for scorer in loaded:
                scorer.release()

    @contextmanager
    def _keeping_stock(self, names: Sequence[str]) -> Iterator[None]:
        """One odd task does not sink a suite. If every task is refused, the run stops."""
        try:
            yield
        except UnsuitableTaskError as error:
            for name in names:
                sampler = self._samplers[name]
                title = (
                    sampler if isinstance(sampler, str) else getattr(sampler, "name", selector_class(sampler).__name__)
                )
                self.selected.pop(name, None)
                self.stock[name] = StockTask(self._tasks[name], title, error)
            if len(self._refusals()) == len(self._tasks):
                self._stop_at_a_refusal()

    def _refusals(self) -> dict[str, UnsuitableTaskError]:
        errors = {name: kept.error for name, kept in self.stock.items() if kept.error}
        return {name: error for name, error in errors.items() if not isinstance(error, NoEffectError)}

    def _stop_at_a_refusal(self) -> None:
        for name, error in self._refusals().items():
            raise SelectorError(f"{name}: {error}") from error


def refuse_ignored_controls(selections: Collection[TaskSelection]) -> None:
    """A control that fits no task is an error. In a suite, a task that it does not fit goes without."""
    for selection in selections:
        for option, reason in selection.record.controls_ignored.items():
            problem = f"{selection.name}: the option {option} does not fit this task, because {reason}."
            if all(option in other.record.controls_ignored for other in selections):
                raise SelectorError(problem)
            log.warning(f"{problem} This task runs without it.")


def _shots(task: Task, num_fewshot: int | None, restored: bool) -> int | None:
    """None for as many as were saved."""
    own = task.get_config("num_fewshot")
    if own == 0:
        raise NoEffectError("Its num_fewshot is 0, which a task's YAML keeps even against --num_fewshot.")
    if restored and num_fewshot is None:
        return None
    if not (shots := own if num_fewshot is None else num_fewshot):
        raise NoEffectError("It runs with no shots. Pass --num_fewshot N.")
    return int(shots)


def _positions(selection: TaskSelection, limit: float | None, samples: Sequence[int] | None) -> Sequence[int]:
    every = range(len(selection.rows.docs))
    if outside := [position for position in samples or () if position not in every]:
        raise SelectorError(f"--samples asks for doc {outside[0]} of {selection.name}, which has {len(every)} docs.")
    return samples or every[: get_sample_size(selection.rows.task, limit) or None]
