"""Keeps in a study's report the models that earlier commands ran in its folder, such as older checkpoints."""

import json
from collections.abc import Sequence
from importlib.metadata import version

from icl_selectors import cache
from icl_selectors.core.files import write_atomically
from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import CELLS_FOLDER, Cell
from icl_selectors.errors import log
from icl_selectors.harness.run import cells as harness
from icl_selectors.report.labels import listed
from icl_selectors.studies.ledger import Ledger, say

FORMAT_VERSION = 1
HISTORY_FILE = "history.json"


def keep_earlier_models(ledger: Ledger, before: Sequence[Cell]) -> None:
    """A cell is kept only beside current ones with the same docs, shots and code, since the report pairs them."""
    path, versions = ledger.folder / HISTORY_FILE, [version(package) for package in ("lm_eval", "icl-selectors")]
    current = [(cache.digest(ledger.shots[place], versions), ledger.cells[place]) for place in ledger.shots]
    labels, folders = {label for label, _ in ledger.cells}, {cell.folder for _, cell in current}
    others = [
        (key, cell)
        for key, cell in _read(ledger)
        if cell.model not in labels
        and cell.folder not in folders  # a current cell, under an older label
        and harness.is_whole(ledger.folder / CELLS_FOLDER / cell.folder)
    ]
    columns = {(key, cell.describe_shots()): cell for key, cell in current}
    kept = {
        (earlier.model, column): now.model_copy(
            update={"model": earlier.model, "folder": earlier.folder, "status": "done", "error": None}
        )
        for key, earlier in others
        for column, now in columns.items()
        if column[0] == key and (now.task, now.seed) == (earlier.task, earlier.seed)
    }
    ledger.earlier = list(kept.values())
    entries = [(key, cell.model_dump()) for key, cell in others + current]
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, "cells": entries}).encode())
    if models := list(dict.fromkeys(cell.model for cell in ledger.earlier)):
        say(f"The report keeps {counted(len(models), 'earlier model')}: {listed(models)}. To stop that, remove {path}.")
    shown = folders | {cell.folder for cell in ledger.earlier}
    if left := [one for one in before if one.status == "done" and one.model not in labels and one.folder not in shown]:
        log.warning(
            f"The report leaves out {counted(len(left), 'finished cell')} of {listed(cell.model for cell in left)}. "
            "Nothing shows that they had this run's docs, shots and code. Name those models too, to have them in it."
        )


def _read(ledger: Ledger) -> list[tuple[str, Cell]]:
    """Without the file no model is kept, and the run says which are left out."""
    try:
        stored = json.loads((ledger.folder / HISTORY_FILE).read_bytes())
        known = stored["cells"] if stored["format_version"] == FORMAT_VERSION else []
        return [(key, Cell.model_validate(cell)) for key, cell in known]
    except (OSError, ValueError, KeyError, TypeError):
        return []
