"""How each cell of a running study stands."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from icl_selectors.core.study_state import CELLS_FOLDER, Cell, write_state
from icl_selectors.studies.failures import FailureLog
from icl_selectors.studies.grid import Grid, Place


class Ledger:
    """The steps change its cells, and `save` writes them to study.json."""

    def __init__(self, grid: Grid, folder: Path) -> None:
        self.folder, self.cells = folder, grid.cells()
        self.state = grid.heading.model_copy(update={"cells": list(self.cells.values())})
        self.failures = FailureLog(folder, [model.model_args for model in (*grid.models.values(), grid.scorer)])
        self.shots: dict[Place, str] = {}  # the fingerprint of each cell's, once they are selected
        self.earlier: list[Cell] = []  # of models that only an earlier command named

    def folder_of(self, place: Place) -> Path:
        return self.folder / CELLS_FOLDER / self.cells[place].folder

    def of_model(self, label: str) -> list[Place]:
        return [place for place in self.cells if place[0] == label]

    def count(self, status: str) -> int:
        return sum(cell.status == status for cell in self.cells.values())

    def begin(self, place: Place, pace: str) -> None:
        total = len(self.cells)
        say(f"Cell {total - self.count('pending') + 1}/{total} ({pace}): {self.cells[place].describe()}")

    def save(self) -> None:
        write_state(self.folder, self.state.model_copy(update={"cells": self.earlier + self.state.cells}))

    @contextmanager
    def failing(self, places: Iterable[Place]) -> Iterator[None]:
        """An error inside fails these cells, and the study goes on."""
        try:
            yield
        except Exception as error:  # back ends and tasks share no error types
            message = self.failures.add(error)
            say(f"Failed: {message}")
            for cell in map(self.cells.__getitem__, places):
                if cell.status == "pending":
                    cell.status, cell.error = "failed", message


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
