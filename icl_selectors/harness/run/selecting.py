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

from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import NoEffectError, SelectorError, UnsuitableTaskError, log
from icl_selectors.harness.patching.yaml_form import named_sampler
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.run import sharing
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


def select_for(
    tasks: Mapping[str, Task], request: RunSettings, sources: Sources
) -> tuple[dict[str, TaskSelection], dict[str, StockTask]]:
    """The tasks with selected shots, and those that keep lm-eval's. Every task is checked before any is worked on."""
    if baseline := stock_name(request.sampler):
        if request.options:
            log.warning(
                f"{baseline} is lm-eval's own sampler, so the options {', '.join(request.options)} have no effect."
            )
        return {}, {name: StockTask(task, baseline) for name, task in tasks.items()}
    run = _Selecting(tasks, request)
    try:
        run.read(Library(sources))
        run.attach()
        if request.dry_run:
            run.visit(request.dry_run)
        else:
            run.rehearse()
            run.rank()
    finally:
        if encoders := sys.modules.get("icl_selectors.encoding.forward"):
            encoders.unload()
    return run.selected, run.stock


class _Selecting:
    def __init__(self, tasks: Mapping[str, Task], request: RunSettings) -> None:
        self._tasks, self._request = tasks, request
        named = {
            name: request.sampler or getattr(named_sampler(task), "selector", None) for name, task in tasks.items()
        }
        self._samplers = {name: sampler for name, sampler in named.items() if sampler is not None}
        if request.options and not self._samplers:
            raise SelectorError("--fewshot_sampler_args needs --fewshot_sampler, or a task that names a selector.")
        self.selected: dict[str, TaskSelection] = {}
        self.stock: dict[str, StockTask] = {}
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
                sampler = self._samplers[name]
                selection = selection_kind(sampler)(self._tasks[name], sampler, request.options, seed, library)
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
        if "pool" in self._request.options and not self.selected:  # a slip in it must not pass for a finished run
            self._stop_at_a_refusal()
        for kept in self.stock.values():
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
            if sum(not isinstance(kept.error, NoEffectError) for kept in self.stock.values()) == len(self._tasks):
                self._stop_at_a_refusal()

    def _stop_at_a_refusal(self) -> None:
        for name, kept in self.stock.items():
            if not isinstance(kept.error, NoEffectError):
                raise SelectorError(f"{name}: {kept.error}") from kept.error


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
