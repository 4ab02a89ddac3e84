"""Keeps in a study's report the models that earlier commands ran in its folder, such as older checkpoints."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from icl_selectors import cache
from icl_selectors.core.files import write_atomically
from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import CELLS_FOLDER, Cell
from icl_selectors.errors import log
from icl_selectors.harness.run import cells as harness
from icl_selectors.report.labels import listed
from icl_selectors.studies.grid import Grid
from icl_selectors.studies.ledger import Ledger, say

HISTORY_FILE = "history.json"


class _Entry(BaseModel):
    cell: Cell
    shots: str  # a digest of its docs, its shots and the code that scored them
    prompting: str  # and one of how its model was asked


class _History(BaseModel):
    format_version: Literal[1] = 1
    entries: list[_Entry] = []


def keep_earlier_models(grid: Grid, ledger: Ledger, before: Sequence[Cell]) -> None:
    """A cell is kept only beside current ones with the same docs, shots and code, since the report pairs them."""
    path, current = ledger.folder / HISTORY_FILE, _entries(grid, ledger)
    folders = {entry.cell.folder for entry in current}
    others = [
        entry
        for entry in _read(path)
        if entry.cell.model not in grid.models
        and entry.cell.folder not in folders  # a current cell, under an older label
        and harness.is_whole(ledger.folder / CELLS_FOLDER / entry.cell.folder)
    ]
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
    ledger.earlier, shown = list(kept.values()), folders | {cell.folder for cell in kept.values()}

    if models := list(dict.fromkeys(cell.model for cell in ledger.earlier)):
        say(f"The report keeps {counted(len(models), 'earlier model')}: {listed(models)}. To stop that, remove {path}.")
    ways = {entry.prompting for entry in current}
    if odd := [old.cell.model for old in others if old.cell.folder in shown and old.prompting not in ways]:
        log.warning(f"{listed(odd)} ran with another chat setting, system instruction or gen_kwargs than this run's.")
    gone = [cell for cell in before if cell.status == "done" and cell.model not in grid.models]
    if left := [cell for cell in gone if cell.folder not in shown]:
        log.warning(
            f"The report leaves out {counted(len(left), 'finished cell')} of {listed(cell.model for cell in left)}. "
            "Nothing shows that they had this run's docs, shots and code. Name those models too, to have them in it."
        )


def _entries(grid: Grid, ledger: Ledger) -> list[_Entry]:
    versions = [version(package) for package in ("lm_eval", "icl-selectors")]
    return [
        _Entry(
            cell=ledger.cells[place],
            shots=cache.digest(shots, versions),
            prompting=cache.digest(harness.prompt_settings(grid.models[place[0]])),
        )
        for place, shots in ledger.shots.items()
    ]


def _read(path: Path) -> list[_Entry]:
    """Without the file no model is kept, and the run says which are left out."""
    try:
        return _History.model_validate_json(path.read_bytes()).entries
    except (OSError, ValueError):
        return []
