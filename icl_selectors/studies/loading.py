"""Where a study's tasks are loaded from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from icl_selectors import cache
from icl_selectors.core.secrets import without_secrets
from icl_selectors.harness.holdout.drawing import Drawn, Holdout
from icl_selectors.harness.holdout.standing_in import manager_for
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.tasks.manager import task_manager
from icl_selectors.studies.grid import Column, Grid


class TaskLoader:
    """Construction checks the tasks' names. One loader serves any grids with the same tasks and models."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._managers: dict[str, TaskManager] = {}
        self._arguments_read: dict[str, set[str] | None] = {}
        self._drawn: dict[tuple[Holdout, str], Drawn] = {}
        self._manager({})

    def sharing(self, column: Column, labels: Iterable[str]) -> list[list[str]]:
        """Models share one selection, unless the task builds its docs from their arguments, as RULER does."""
        task, groups = column.held_out.holdout.suite if column.held_out else column.task, defaultdict(list)
        for label in labels:
            groups[cache.digest(self._metadata(task, label))].append(label)
        return list(groups.values())

    def manager(self, column: Column, label: str) -> TaskManager:
        """One that loads the column's task as this model is to see it."""
        if column.held_out:
            return manager_for(self.drawn(column.held_out.holdout, label), column.held_out)
        return self._manager(self._metadata(column.task, label))

    def drawn(self, holdout: Holdout, label: str) -> Drawn:
        metadata = self._metadata(holdout.suite, label)
        if (key := (holdout, cache.digest(metadata))) not in self._drawn:
            self._drawn[key] = Drawn(holdout, self._manager(metadata))
        return self._drawn[key]

    def _metadata(self, task: str, label: str) -> dict[str, Any]:
        if task not in self._arguments_read:
            self._arguments_read[task] = harness.arguments_read(self._manager({}), task)
        read, arguments = self._arguments_read[task], without_secrets(self._grid.models[label].model_args)
        return {key: value for key, value in arguments.items() if read is None or key in read}

    def _manager(self, metadata: dict[str, Any]) -> TaskManager:
        if (key := cache.digest(metadata)) not in self._managers:
            self._managers[key] = task_manager(self._grid.task_names, self._grid.include_path, metadata or None)
        return self._managers[key]
