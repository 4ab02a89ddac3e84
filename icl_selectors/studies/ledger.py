"""How each cell of a study stands, with those that earlier commands ran in its folder, such as older checkpoints."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.encoding.models import revision_of
from icl_selectors.errors import log
from icl_selectors.files import write_atomically
from icl_selectors.report.labels import listed
from icl_selectors.results.reader import is_whole
from icl_selectors.results.study_state import CELLS_FOLDER, STATE_FILE, Cell
from icl_selectors.studies.grid import Grid, Place
from icl_selectors.studies.keys import FailureLog
from icl_selectors.studies.spec import Model
from icl_selectors.text import counted

HISTORY_FILE = "history.json"


class _Entry(BaseModel):
    cell: Cell
    shots: str  # a digest of its docs, its shots and the code that scored them
    weights: dict[str, str] = {}  # a digest of each folder or file that its model was loaded from, by absolute path


class _History(BaseModel):
    format_version: Literal[1] = 1
    entries: list[_Entry] = []


class Ledger:
    """The steps change its cells, and `save` writes them to study.json."""

    def __init__(self, grid: Grid, folder: Path) -> None:
        self.grid, self.folder, self.cells = grid, folder, grid.cells()
        self.state = grid.heading.model_copy(update={"cells": list(self.cells.values())})
        self.failures = FailureLog(folder, [model.model_args for model in grid.every_model()])
        self.models: dict[str, str] = {}  # the fingerprint of each that was found, by label
        self.shots: dict[Place, str] = {}  # the fingerprint of each cell's, once they are selected
        self.earlier: list[Cell] = grid.heading.cells  # of earlier rounds, or of an earlier command's models
        self.sizes: dict[Place, int] = {}  # of the cells that this process is to run, in proportion to their time
        self._started: float | None = None

    def folder_of(self, place: Place) -> Path:
        return self.folder / CELLS_FOLDER / self.cells[place].folder

    def of_model(self, label: str) -> list[Place]:
        return [place for place in self.cells if place[0] == label]

    def having(self, status: str) -> list[Place]:
        return [place for place, cell in self.cells.items() if cell.status == status]

    def begin(self, place: Place) -> None:
        """Says how much is done, and how long the rest will take at the pace so far."""
        self._started = self._started or time.monotonic()
        ran, left = (sum(self.sizes.get(one, 0) for one in self.having(status)) for status in ("done", "pending"))
        pace = f"{ran / (ran + left):.0%} done"
        if ran:
            pace += f", about {tqdm.format_interval((time.monotonic() - self._started) * left / ran)} left"
        total = len(self.cells)
        say(f"Cell {total - len(self.having('pending')) + 1}/{total} ({pace}): {self.cells[place].describe()}")

    def save(self) -> None:
        state = self.state.model_copy(update={"cells": self.earlier + self.state.cells})
        write_atomically(self.folder / STATE_FILE, state.model_dump_json(indent=2).encode())

    @contextmanager
    def failing(self, places: Iterable[Place]) -> Iterator[None]:
        """An error inside fails these cells, and the study goes on."""
        try:
            yield
        except Exception as error:  # back ends and tasks share no error types
            message = self.failures.add(error)
            say(f"Failed: {message}")
            self.fail(places, message)

    def fail(self, places: Iterable[Place], message: str) -> None:
        for place in places:
            if (cell := self.cells[place]).status == "pending":
                cell.status, cell.error = "failed", message


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def keep_earlier_models(ledger: Ledger) -> None:
    """A cell is kept only beside current ones with the same docs, shots and code, since the report pairs them."""
    path, current = ledger.folder / HISTORY_FILE, _entries(ledger)
    folders, stored = {entry.cell.folder for entry in current}, []
    with suppress(OSError, ValueError):  # without the file no model is kept, and the run says which are left out
        stored = _History.model_validate_json(path.read_bytes()).entries
    others = [
        entry
        for entry in stored
        if entry.cell.model not in ledger.grid.models
        and entry.cell.folder not in folders  # a current cell, under an older label
        and is_whole(ledger.folder / CELLS_FOLDER / entry.cell.folder)
    ]
    now_on_disk = {source: _weights(source) for source in {source for entry in others for source in entry.weights}}
    others = [old for old in others if all(now_on_disk[one] in (None, was) for one, was in old.weights.items())]
    write_atomically(path, _History(entries=others + current).model_dump_json().encode())
    # By their present names, since a selector's label may have changed.
    columns = {entry.cell.describe_shots(): entry for entry in current}.values()
    kept = {
        (old.cell.model, now.cell.describe_shots()): old.cell.model_copy(
            update={"task": now.cell.task, "sampler": now.cell.sampler, "status": "done", "error": None}
        )
        for old in others
        for now in columns
        if old.shots == now.shots
    }
    ledger.earlier = list(kept.values())
    if models := list(dict.fromkeys(cell.model for cell in ledger.earlier)):
        say(f"The report keeps {counted(len(models), 'earlier model')}: {listed(models)}. To stop that, remove {path}.")


def warn_of_cells_left_out(ledger: Ledger, before: Sequence[Cell]) -> None:
    shown = {cell.folder for cell in (*ledger.earlier, *ledger.state.cells)}
    gone = [cell for cell in before if cell.status == "done" and cell.model not in ledger.grid.models]
    if left := [cell for cell in gone if cell.folder not in shown]:
        log.warning(
            f"The report leaves out {counted(len(left), 'finished cell')} of {listed(cell.model for cell in left)}. "
            "Their files have changed, or nothing shows that they had this run's docs, shots and code. Name those "
            "models too, to have them in it."
        )


def _entries(ledger: Ledger) -> list[_Entry]:
    versions = [version(package) for package in ("lm_eval", "icl-selectors")]
    weights = {label: _local_weights(model) for label, model in ledger.grid.models.items()}
    return [
        _Entry(cell=ledger.cells[place], shots=cache.digest(shots, versions), weights=weights[place[0]])
        for place, shots in ledger.shots.items()
    ]


def _local_weights(model: Model) -> dict[str, str]:
    given = model.model_args
    named = [Path(str(given.get("pretrained")), str(given.get("subfolder") or ""))]
    named += [Path(str(given[name])) for name in ("peft", "delta", "lora_local_path") if given.get(name)]
    sources = (str(path.expanduser().absolute()) for path in named)
    return {source: digest for source in sources if (digest := _weights(source))}


def _weights(source: str) -> str | None:
    """None for a name of the Hub, and for a checkpoint that has been deleted."""
    return revision_of(source) if Path(source).exists() else None
