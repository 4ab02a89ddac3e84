"""Runs a study: selects for every cell first, then loads each model once for the cells that it still lacks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from icl_selectors.core import files
from icl_selectors.core.study_state import CELLS_FOLDER, STATE_FILE, Cell, StudyState, read_state
from icl_selectors.errors import SelectorError
from icl_selectors.harness.run import cells as harness
from icl_selectors.report.output import withdraw
from icl_selectors.studies.evaluating import evaluate_model
from icl_selectors.studies.grid import Grid, plan_grid
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.progress import Progress
from icl_selectors.studies.selecting import select_cells
from icl_selectors.studies.spec import Study


def run_study(study: Study, folder: Path, *, confirm_run_unsafe_code: bool = False) -> StudyState:
    grid = plan_grid(study, confirm_run_unsafe_code=confirm_run_unsafe_code)
    return run_grid(grid, TaskLoader(grid), folder)


def run_grid(grid: Grid, loader: TaskLoader, folder: Path) -> StudyState:
    """All of `compare`, or one round of `tune`. The state's cells are in the order of `grid.cells()`."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SelectorError("Run a study as one process. For several GPUs, use vllm, or parallelize=True.")
    with only_writer(folder / CELLS_FOLDER):
        # Reading it first also spares another program's file, or a newer format.
        before = read_state(folder).cells if (folder / STATE_FILE).exists() else []
        ledger = Ledger(grid, folder)
        ledger.failures.path.unlink(missing_ok=True)
        waiting = select_cells(grid, loader, ledger, grid.models)
        ledger.save()
        withdraw(folder)  # if this run fails or is stopped, the last one's report must not pass for its own
        _say_what_is_kept(ledger, before)
        progress = Progress({place: harness.size(work.plan) for place, work in waiting.items()})
        for label in grid.models:
            evaluate_model(grid, label, waiting, ledger, progress)
    if failed := ledger.count("failed"):
        say(f"{failed} of {len(ledger.cells)} cells failed: see {ledger.failures.path}. Run again to retry them.")
    return ledger.state


def _say_what_is_kept(ledger: Ledger, before: Sequence[Cell]) -> None:
    if finished := ledger.count("done"):
        say(f"{finished} of {len(ledger.cells)} cells are already finished.")
    done_before = {cell.describe() for cell in before if cell.status == "done"}
    if again := sum(cell.status == "pending" and cell.describe() in done_before for cell in ledger.state.cells):
        say(
            f"{again} finished cells run again, since a setting, a task's code or icl-selectors has changed. "
            f"Their earlier results stay in {ledger.folder / CELLS_FOLDER}."
        )


@contextmanager
def only_writer(inside: Path) -> Iterator[None]:
    """`inside` is the subfolder of the output that holds the work."""
    lock, folder = FileLock(inside / ".lock"), inside.parent
    try:
        inside.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise SelectorError(f"Another `icl-select` is running in {folder}.") from None
    except OSError as error:
        raise SelectorError(f"Cannot write to {folder} ({error.strerror}); choose another --output_path.") from None
    try:
        for unfinished in inside.glob(".*.tmp"):  # left by a run that was killed
            files.remove(unfinished)
        yield
    finally:
        lock.release()
