"""A task manager whose tasks have held-out rows for docs, and pools without them. A run needs no other change."""

import copy
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.harness.holdout.drawing import Drawn, Holdout
from icl_selectors.harness.holdout.pools import DOC_READERS
from icl_selectors.harness.protocols import Doc, Task, TaskManager
from icl_selectors.harness.tasks.sources import GIVEN_POOLS, Source

SPLIT = "held_out"  # what the results call these docs


@dataclass(frozen=True)
class HeldOutDocs:
    """Some of the rows of one part, as plain data."""

    holdout: Holdout
    part: int
    places: range
    digest: str  # of all the part's rows


def manager_for(drawn: Drawn, docs: HeldOutDocs) -> TaskManager:
    if docs.part >= len(drawn.parts) or drawn.parts[docs.part].digest() != docs.digest:
        raise SelectorError(f"{docs.holdout.suite} has other rows here than where tuning began.")
    by_task = defaultdict(list)
    for place in docs.places:
        row = drawn.parts[docs.part].rows[place]
        by_task[row.task].append(row.doc)
    manager = copy.copy(drawn.manager)
    manager.load = lambda _names: _Loaded(drawn, by_task).as_dict()
    return manager


class _Loaded:
    def __init__(self, drawn: Drawn, docs: dict[str, list[Doc]]) -> None:
        self._drawn = drawn
        self._tasks = {name: self._task(name, own) for name, own in docs.items()}
        self._narrowed: dict[Source, Source] = {}  # so that tasks which share a source still share its pool

    def as_dict(self) -> dict[str, Any]:
        return {"tasks": self._tasks, "groups": {}, "group_map": {}, GIVEN_POOLS: self._pool}

    def _task(self, name: str, docs: list[Doc]) -> Task:
        pools = self._drawn.pools[name]
        task, own = copy.copy(pools.task), pools.sources.get(None, ())
        vars(task).update({key: copy.copy(value) for key, value in vars(task).items() if value is task.config})
        task.config.test_split, task.task_docs = SPLIT, docs
        for reader in DOC_READERS:
            setattr(task, reader, lambda: docs)
        task.fewshot_cfg = task.config.fewshot_config = replace(task.fewshot_cfg, fewshot_indices=None)
        if hasattr(task, "sampler"):
            rows = [row for source in own for row in pools.rows_of(source, self._drawn.barred).values()]
            task.sampler = copy.copy(task.sampler).replace_df(rows)
        return task

    def _pool(self, pool: str, task: Task) -> list[Source]:
        """Never read anew, since `process_docs` may number the rows differently each time."""
        pools = self._drawn.pools[task.config.task]
        if pool in pools.refusals:
            raise pools.refusals[pool]
        for source in set(pools.sources[pool]) - self._narrowed.keys():
            owner = self._tasks.get(source.task.config.task, source.task)
            self._narrowed[source] = replace(source, task=owner, rows=pools.rows_of(source, self._drawn.barred))
        return [self._narrowed[source] for source in pools.sources[pool]]
