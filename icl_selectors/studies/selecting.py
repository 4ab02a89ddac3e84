"""The step of a study that selects its cells' shots, and so finds which cells are finished. It loads no model."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from icl_selectors import cache
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.run.costing import foresee
from icl_selectors.harness.run.fingerprint import plan_fingerprint
from icl_selectors.harness.run.plan import Plan
from icl_selectors.studies.grid import Column, Grid, Place
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.spec import Model


@dataclass
class Waiting:
    """A cell that lacks only its model's answers."""

    plan: Plan
    model_fingerprint: str


class NotCached(BaseException):
    """Not an `Exception`, which would only fail the cells."""


Select = Callable[[TaskManager, Column, Model, Sequence[Model]], Plan]


def from_cache(manager: TaskManager, column: Column, scorer: Model, models: Sequence[Model]) -> Plan:
    """A `Select` for a login node: it loads no encoder and no LM."""
    with suppress(Exception):  # such as a lack of the GPU. The job that selects reports any other.
        if not column.sampler.trained_on and (found := foresee(manager, column, scorer, models)).is_exact:
            return found.plan
    raise NotCached


def select_cells(
    grid: Grid, loader: TaskLoader, ledger: Ledger, select: Select | None = None
) -> Iterator[tuple[Place, Waiting]]:
    """Names the folder of each cell. Those that it does not give are done, or have failed."""
    fingerprints, select = model_fingerprints(grid, ledger), select or harness.select
    for number, column in enumerate(grid.columns):
        say(f"Selecting {number + 1}/{len(grid.columns)}: {column.cell('').describe_shots()}")
        for sharing in loader.sharing(column, (label for label in fingerprints if label in column.models)):
            with ledger.failing((label, number) for label in sharing):
                models = [grid.models[label] for label in sharing]
                plan = select(loader.manager(column, sharing[0]), column, grid.scorer, models)
                shots = shots_fingerprint(column, plan)
                for label in sharing:
                    cell, ledger.shots[label, number] = ledger.cells[label, number], shots
                    cell.folder = folder_name(grid.models[label], fingerprints[label], column, shots)
                    if harness.is_whole(ledger.folder_of((label, number))):
                        cell.status = "done"
                    else:
                        yield (label, number), Waiting(plan, fingerprints[label])


def model_fingerprints(grid: Grid, ledger: Ledger) -> dict[str, str]:
    """A model that cannot be found has none, and its cells fail."""
    fingerprints = {}
    for label in grid.models:
        with ledger.failing(ledger.of_model(label)):
            fingerprints[label] = harness.model_fingerprint(grid.models[label])
    return fingerprints


def shots_fingerprint(column: Column, plan: Plan) -> str:
    """Two selectors can choose the same shots, yet each cell must record its own."""
    return cache.digest(plan_fingerprint(plan), column.sampler.model_dump(exclude={"label", "skip"}))


def folder_name(model: Model, model_fingerprint: str, column: Column, shots_fingerprint: str) -> str:
    """Readable, though only the fingerprints decide whether a cell is reused."""
    shots = "" if column.shots is None else f"{column.shots}shot"
    key = cache.digest(model_fingerprint, shots_fingerprint)
    parts = [Path(str(model.name)).name, Path(column.task).name, column.sampler.name, shots, key[:16]]
    return "__".join(re.sub(r"[^\w.-]+", "_", part, flags=re.ASCII)[:40] for part in parts if part).lstrip(".-")
