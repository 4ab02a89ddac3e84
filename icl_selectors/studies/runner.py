"""Runs a study: selects for every cell first, then loads each model once for the cells that it still lacks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from icl_selectors.core import files
from icl_selectors.core.study_state import CELLS_FOLDER, STATE_FILE, Cell, StudyState, read_state
from icl_selectors.errors import SelectorError
from icl_selectors.report.output import withdraw
from icl_selectors.studies.evaluating import evaluate_model
from icl_selectors.studies.grid import Grid, plan_grid
from icl_selectors.studies.history import keep_earlier_models
from icl_selectors.studies.jobs.folder import JobFolder
from icl_selectors.studies.jobs.scheduler import Scheduler
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.progress import Progress
from icl_selectors.studies.selecting import select_cells
from icl_selectors.studies.spec import Study

_HOW_TO_GO_ON = "To pick them up and finish the study, run the command that started them again."


def run_study(
    study: Study, folder: Path, *, confirm_run_unsafe_code: bool = False, scheduler: Scheduler | None = None
) -> StudyState:
    grid = plan_grid(study, confirm_run_unsafe_code=confirm_run_unsafe_code)
    return run_grid(grid, TaskLoader(grid), folder, scheduler, keeps_earlier=True)


def run_grid(
    grid: Grid, loader: TaskLoader, folder: Path, scheduler: Scheduler | None = None, *, keeps_earlier: bool = False
) -> StudyState:
    """All of `compare`, or one round of `tune`. The state's cells are those of `grid.cells()`, in their order."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SelectorError("Run a study without a launcher. For several GPUs, use --workers N, or parallelize=True.")
    if scheduler:
        scheduler.check(grid)
    ledger = Ledger(grid, folder)
    with only_writer(folder / CELLS_FOLDER), _steps(grid, loader, ledger, scheduler) as steps:
        # Reading it first also spares another program's file, or a newer format.
        before = read_state(folder).cells if (folder / STATE_FILE).exists() else []
        steps.select()
        if keeps_earlier:
            keep_earlier_models(grid, ledger, before)
        ledger.save()
        withdraw(folder)  # if this run fails or is stopped, the last one's report must not pass for its own
        _say_what_is_kept(ledger, before)
        steps.evaluate()
    if failed := ledger.count("failed"):
        say(f"{failed} of {len(ledger.cells)} cells failed: see {ledger.failures.path}. Run again to retry them.")
    return ledger.state


class _Steps(Protocol):
    def select(self) -> None: ...
    def evaluate(self) -> None: ...


class _OneProcess:
    def __init__(self, grid: Grid, loader: TaskLoader, ledger: Ledger) -> None:
        self._grid, self._loader, self._ledger = grid, loader, ledger

    def select(self) -> None:
        self._waiting = dict(select_cells(self._grid, self._loader, self._ledger))

    def evaluate(self) -> None:
        progress = Progress.of(self._waiting)
        for label in self._grid.models:
            evaluate_model(self._grid, label, self._waiting, self._ledger, progress)


@contextmanager
def _steps(grid: Grid, loader: TaskLoader, ledger: Ledger, scheduler: Scheduler | None) -> Iterator[_Steps]:
    folder = JobFolder(ledger.folder)
    if not (scheduler or folder.jobs()):
        _clear_up(ledger)
        yield _OneProcess(grid, loader, ledger)
        return
    from icl_selectors.studies.jobs.dispatching import Dispatcher  # these need Unix
    from icl_selectors.studies.jobs.running import Running

    if not (running := Running(folder)).jobs:
        _clear_up(ledger)
    elif not scheduler:
        raise SelectorError(f"{ledger.folder} has {running.describe(running.jobs)}\n{_HOW_TO_GO_ON}")
    try:
        yield Dispatcher(grid, loader, ledger, scheduler, running) if scheduler else _OneProcess(grid, loader, ledger)
    except BaseException:
        with suppress(SelectorError):
            running.look()
        if running.jobs:
            say(f"\nThe study has {running.describe(running.jobs)}\n{_HOW_TO_GO_ON}")
        raise


def _clear_up(ledger: Ledger) -> None:
    """Only while no job writes there."""
    ledger.failures.path.unlink(missing_ok=True)
    for unfinished in (ledger.folder / CELLS_FOLDER).glob(".*.tmp"):  # left by a run that was killed
        files.remove(unfinished)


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
        yield
    finally:
        lock.release()
