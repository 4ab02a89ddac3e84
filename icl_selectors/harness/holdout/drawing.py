"""Draws the rows to hold out of the pools of a task, a group or a tag."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icl_selectors import cache
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.examples import input_hash
from icl_selectors.harness.holdout.pools import Pools, RowId, Usable
from icl_selectors.harness.protocols import Doc, TaskManager
from icl_selectors.harness.run import fresh_start
from icl_selectors.harness.run.plan import load_tasks
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.sources import Source, Sources

DEFAULT_ROWS = 400
SPARE = 4  # this many times the rows that are wanted are looked at, since some are copies


@dataclass(frozen=True)
class Holdout:
    """All that decides which rows are held out, so that any process draws the same."""

    suite: str  # a task, a group or a tag
    rows: int | None  # for each part
    seed: int
    pools: tuple[str, ...] = ()  # every value of `pool=` that will be used
    query: str | None = None


class HeldRow(NamedTuple):
    task: str
    source: str
    number: int
    doc: Doc


@dataclass
class Part:
    """Tasks that are tuned together. Its rows are in random order, from each task in turn."""

    name: str
    tasks: list[str]
    rows: list[HeldRow]

    def digest(self, count: int | None = None) -> str:
        return cache.digest(self.rows[:count])


class Drawn:
    """`barred` are the rows that are no longer in any pool: those held out, the evaluation docs, and all copies."""

    def __init__(self, holdout: Holdout, manager: TaskManager) -> None:
        fresh_start.reset_task_generators()
        self.holdout, self.manager, self.loaded = holdout, manager, load_tasks(manager, [holdout.suite])
        self._sources, self._wanted = Sources(manager, self.loaded), holdout.rows or DEFAULT_ROWS
        self.refused: dict[str, str] = {}  # why each task is not tuned
        self.pools = self._read_pools()
        self.evaluation_rows: set[RowId] = set().union(*(pools.evaluation_rows for pools in self.pools.values()))
        self.barred = set(self.evaluation_rows)
        self._taken: Counter[str] = Counter()  # by source
        lenders = self._lenders()
        self._sizes = {task: self.pools[task].size(source, self.barred) for task, source in lenders.items()}
        parts = [self._draw({task: lenders[task] for task in tasks}) for tasks in self._together(lenders)]
        self.parts = [part for part in parts if part.rows]
        if not self.parts:
            task, reason = next(iter(self.refused.items()))
            raise SelectorError(f"{task} cannot be tuned. {reason}")

    def _read_pools(self) -> dict[str, Pools]:
        holdout, library, pools = self.holdout, Library(self._sources), {}
        usable: Usable = {}
        library.read_docs_first(self.loaded["tasks"].values())
        for name, task in self.loaded["tasks"].items():
            try:
                if task.get_config("num_fewshot") == 0:
                    raise UnsuitableTaskError("Its num_fewshot is 0, which lm-eval keeps whatever is asked for.")
                pools[name] = Pools(task, holdout.pools, holdout.query, holdout.seed, library, usable)
            except UnsuitableTaskError as error:
                self.refused[name] = str(error)
        for pool in holdout.pools:  # a slip in it must not pass for "selection does not help"
            if pools and all(pool in one.refusals for one in pools.values()):
                name, first = next(iter(pools.items()))
                raise SelectorError(f"{name}: {first.refusals[pool]}")
        return pools

    def _lenders(self) -> dict[str, Source]:
        lenders = {}
        for task, pools in self.pools.items():
            try:
                lenders[task] = pools.lender(self.barred)
            except UnsuitableTaskError as error:
                self.refused[task] = str(error)
        return lenders

    def _most(self, task: str) -> int:
        """The pool that is left should still be like the whole."""
        return max(1, self._sizes[task] // (2 if self.holdout.rows else 4))

    def _together(self, lenders: Mapping[str, Source]) -> list[list[str]]:
        """A task that can spare all the rows from a split of its own is tuned alone, and the rest by their metric."""
        parts: dict[object, list[str]] = defaultdict(list)
        for task, source in lenders.items():
            alone = source.described and self._most(task) >= self._wanted
            parts[task if alone else tuple(self.loaded["tasks"][task].aggregation())[:1]].append(task)
        return list(parts.values())

    def _draw(self, lenders: Mapping[str, Source]) -> Part:
        tasks, library = list(lenders), Library(self._sources)
        order = np.random.default_rng(self.holdout.seed).permutation(len(tasks))
        looked_at = SPARE * max(SPARE, max(self._wanted, DEFAULT_ROWS) // len(tasks))
        turns = itertools.zip_longest(*(self._rows(tasks[n], lenders[tasks[n]], looked_at, library) for n in order))
        rows: list[HeldRow] = []
        for row, copies in filter(None, itertools.chain.from_iterable(turns)):
            if len(rows) == self._wanted:
                break
            if self.barred.isdisjoint(copies) and self._taken[row.source] < self._most(row.task):
                rows.append(row)
                self.barred |= copies
                self._taken.update(source for source, _ in copies)
        tasks = [task for task in tasks if task not in self.refused]
        return Part(self._name(tasks), tasks, rows)

    def _rows(self, task: str, source: Source, most: int, library: Library) -> Iterator[tuple[HeldRow, set[RowId]]]:
        """In random order. A row whose copies cannot be found is passed over, since it might stay in the pool."""
        pools = self.pools[task]
        docs = pools.as_docs(source)
        # By the task's name too, or a suite of translations would hold out one question in every language.
        shuffled = np.random.default_rng([self.holdout.seed, input_hash(task)]).permutation(list(docs)).tolist()
        scorable = (number for number in shuffled if pools.can_score(docs[number]))
        numbers = list(itertools.islice(scorable, most))
        try:
            copies = pools.copies_of([docs[number] for number in numbers], source, library) if numbers else []
            if all(not found or found & pools.evaluation_rows for found in copies):
                raise UnsuitableTaskError(
                    f"The rows of {source.name} cannot stand in for its docs, whose fields and answers they lack. "
                    "Name rows like its docs with --options pool=SPLIT or pool=FILE."
                )
        except UnsuitableTaskError as error:
            self.refused[task] = str(error)
            return
        for number, found in zip(numbers, copies, strict=True):
            if any(name == source.name for name, _ in found):
                yield HeldRow(task, source.name, number, docs[number]), found

    def _name(self, tasks: Sequence[str]) -> str:
        """That of its one task, or of the group or tag that it is the whole of, or else a description."""
        if len(tasks) > 1 and len(tasks) == len(self.loaded["tasks"]):
            return self.holdout.suite
        return f"{len(tasks)} tasks of {self.holdout.suite}" if len(tasks) != 1 else tasks[0]
