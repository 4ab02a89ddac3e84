"""The two kinds of job: one selects all of a grid's shots, and each of the others runs one model on them."""

import logging
from collections.abc import Iterable, Mapping

from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.patching.logs import command_log
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.run.handing_over import restore_shots, save_shots
from icl_selectors.studies.evaluating import evaluate_model
from icl_selectors.studies.grid import Grid, Place
from icl_selectors.studies.jobs.folder import Job, JobFolder, Note
from icl_selectors.studies.ledger import Ledger
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.progress import Progress
from icl_selectors.studies.selecting import Waiting, folder_name, select_cells, shots_fingerprint


def work(grid: Grid, cells: Mapping[int, tuple[str, str]], folder: JobFolder, job: Job, note: Note) -> None:
    ledger = _JobLedger(grid, folder, job, note)
    with command_log():
        logging.getLogger("lm_eval").addHandler(_Warnings(ledger))
        loader = TaskLoader(grid)
        if job.model is None:
            hand_over(select_cells(grid, loader, ledger), ledger, folder)
            note.selected = [(cell, ledger.shots.get(place)) for place, cell in ledger.cells.items()]
        else:
            ledger.cells = {(job.model, number): ledger.cells[job.model, number] for number in cells}
            for number, (name, shots) in cells.items():
                ledger.cells[job.model, number].folder, ledger.shots[job.model, number] = name, shots
            waiting = _restored(grid, loader, ledger, job.model)
            evaluate_model(grid, job.model, waiting, ledger, Progress.of(waiting))
    ledger.save()


def hand_over(selected: Iterable[tuple[Place, Waiting]], ledger: Ledger, folder: JobFolder) -> None:
    """Each plan is dropped once its shots are in a file."""
    saved = set()
    for place, waiting in selected:
        if (shots := ledger.shots[place]) not in saved:
            save_shots(waiting.plan, folder.shots(shots))
            saved.add(shots)


def _restored(grid: Grid, loader: TaskLoader, ledger: "_JobLedger", label: str) -> dict[Place, Waiting]:
    model, waiting = grid.models[label], {}
    fingerprint = harness.model_fingerprint(model)
    for place, cell in list(ledger.cells.items()):
        if harness.is_whole(ledger.folder_of(place)):  # before the job was requeued
            del ledger.cells[place]
            continue
        with ledger.failing([place]):
            column, file = grid.columns[place[1]], ledger.jobs.shots(ledger.shots[place])
            plan = restore_shots(file, loader.manager(column, label), column, grid.scorer, model)
            if folder_name(model, fingerprint, column, shots_fingerprint(column, plan)) != cell.folder:
                raise SelectorError(
                    "The model, the task or a library is not what it was when and where the shots were selected."
                )
            waiting[place] = Waiting(plan, fingerprint)
    return waiting


class _JobLedger(Ledger):
    """Writes the job's note, since study.json is the command's."""

    def __init__(self, grid: Grid, folder: JobFolder, job: Job, note: Note) -> None:
        super().__init__(grid, folder.study)
        self.jobs, self.note, self._job = folder, note, job

    def begin(self, place: Place, pace: str) -> None:
        super().begin(place, pace)
        self.note.current = self.cells[place].folder
        self.save()

    def save(self) -> None:
        own = [cell for cell in self.cells.values() if cell.folder in self._job.work]
        self.note.done = [cell.folder for cell in own if cell.status == "done"]
        self.note.errors = {cell.folder: cell.error for cell in own if cell.error}
        self.jobs.write_note(self._job, self.note)


class _Warnings(logging.Handler):
    """Our own go to the command's terminal too, as they would from one process."""

    def __init__(self, ledger: _JobLedger) -> None:
        super().__init__(logging.WARNING)
        self._ledger = ledger
        self.addFilter(logging.Filter(log.name))

    def emit(self, record: logging.LogRecord) -> None:
        if (message := self._ledger.failures.hidden(record.getMessage())) not in self._ledger.note.warnings:
            self._ledger.note.warnings.append(message)
