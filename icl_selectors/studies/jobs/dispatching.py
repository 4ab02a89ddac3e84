"""Has jobs do a study's work, and follows them. A cell that a running job has is never given to another."""

import json
import os
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from icl_selectors import cache
from icl_selectors.core import hardware
from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import CELLS_FOLDER
from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.run import cells as harness
from icl_selectors.studies.grid import Grid, Place
from icl_selectors.studies.jobs import keys
from icl_selectors.studies.jobs.folder import Job, Note
from icl_selectors.studies.jobs.running import Running
from icl_selectors.studies.jobs.scheduler import Scheduler
from icl_selectors.studies.jobs.slurm import QueueError
from icl_selectors.studies.jobs.work import hand_over
from icl_selectors.studies.jobs.worker import Worker
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.selecting import NotCached, from_cache, select_cells

_NOT_THE_CELLS_FAULT = ("preempted", "node_fail", "timeout")


class Dispatcher:
    def __init__(self, grid: Grid, loader: TaskLoader, ledger: Ledger, scheduler: Scheduler, running: Running) -> None:
        self._grid, self._loader, self._ledger = grid, loader, ledger
        self._scheduler, self._running, self._folder = scheduler, running, running.folder
        self._bare, self._withheld = keys.withhold(grid)
        self._said: set[str] = set()
        self._fruitless: set[str | None] = set()  # the models whose last job died with no cell finished
        # Slurm takes a while over a job that was cancelled before this command began.
        self._leaving = {job.name for job in running.jobs if running.states[job.name].word == "completing"}

    def select(self) -> None:
        if not self._scheduler.selects_in_a_job:
            hand_over(select_cells(self._grid, self._loader, self._ledger), self._ledger, self._folder)
            hardware.free_memory()
            return
        columns = [replace(column, models=()) for column in self._grid.columns]
        was_selected = self._folder.shots(cache.digest(columns)).with_suffix(".selected")
        if was_selected.exists():
            # Nothing stored is trusted, since a task or a selector may have been edited. The cache knows that.
            with suppress(NotCached):
                hand_over(select_cells(self._grid, self._loader, self._ledger, from_cache), self._ledger, self._folder)
                if not self._ledger.count("failed"):  # only a job can tell whether the compute nodes lack a model
                    return
        self._select_in_a_job()
        if self._ledger.shots:
            was_selected.parent.mkdir(exist_ok=True)
            was_selected.touch()

    def evaluate(self) -> None:
        folders = {cell.folder for cell in self._ledger.cells.values()}
        ours = [job for job in self._running.jobs if folders.intersection(job.work)]
        if ours:
            say(f"Picking up {', '.join(job.describe() for job in ours)}.")
        if others := [job for job in self._running.jobs if job not in ours]:
            log.warning(f"Earlier settings of this study have {self._running.describe(others)}")

        def is_over(ended: list[Job]) -> bool:
            for job in (*ended, *self._running.jobs):
                self._read(job, has_ended=job in ended)
            self._submit(self._unclaimed())
            return not self._ledger.count("pending") and all(folders.isdisjoint(job.work) for job in self._running.jobs)

        self._follow(is_over)

    def _select_in_a_job(self) -> None:
        digest = cache.digest(replace(self._bare, heading=None))  # type: ignore[arg-type]
        same = [job for job in self._running.jobs if job.work == [digest] and job.name not in self._leaving]
        (job,) = same[:1] or self._submit({None: [digest]})
        if same:
            say(f"Picking up {job.describe()}.")
        self._follow(lambda _ended: job not in self._running.jobs)
        note = self._note(job)
        if not (note and note.selected):
            raise SelectorError(note.errors[digest] if note and note.errors else self._how_it_ended(job))
        for (place, cell), (found, shots) in zip(self._ledger.cells.items(), note.selected, strict=True):
            cell.status, cell.folder, cell.error = found.status, found.folder, found.error
            self._ledger.shots |= {place: shots} if shots else {}
            if cell.error:
                self._say_once(f"Failed: {cell.error}")

    def _follow(self, is_over: Callable[[list[Job]], bool]) -> None:
        started = time.monotonic()
        while True:
            try:
                ended = self._running.look()
            except QueueError as error:
                self._say_once(f"{error} Trying again.")
                ended = []
            for job in self._running.jobs:
                if (state := self._running.states[job.name]).reason:
                    self._say_once(f"{job.batch} waits in the queue: {state.reason}.")
            if is_over(ended):
                return
            time.sleep(min(self._scheduler.longest_pause, 1 + (time.monotonic() - started) / 30))

    def _pending(self) -> dict[str, list[Place]]:
        """By folder, which cells share if only their labels differ."""
        found: dict[str, list[Place]] = {}
        for place, cell in self._ledger.cells.items():
            if cell.status == "pending":
                found.setdefault(cell.folder, []).append(place)
        return found

    def _unclaimed(self) -> dict[str | None, list[str]]:
        claimed, wanted = {name for job in self._running.jobs for name in job.work}, dict[str | None, list[str]]()
        for name, places in self._pending().items():
            if name not in claimed:
                wanted.setdefault(places[0][0], []).append(name)
        return wanted

    def _submit(self, wanted: Mapping[str | None, list[str]]) -> list[Job]:
        if not (jobs := self._scheduler.place(wanted, self._running.jobs)):
            return []
        pending, grid, workers = self._pending(), pickle.dumps(self._bare), []
        for job in jobs:
            places = {name: pending[name][0] for name in job.work} if job.model else {}
            cells = {place[1]: (name, self._ledger.shots[place]) for name, place in places.items()}
            workers.append(Worker(self._folder, job, grid, bool(self._withheld), cells))
        self._running.submit(self._scheduler, workers, {keys.VARIABLE: json.dumps(self._withheld)})
        for job in jobs:
            cells_run = f" for {counted(len(job.work), 'cell')}" if job.model else ""
            say(f"Submitted {job.describe()}{cells_run}. Its log is {self._folder.log(job)}")
        return jobs

    def _note(self, job: Job) -> Note | None:
        for folder in (self._folder.lock(job).parent, self._folder.study / CELLS_FOLDER):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))  # NFS then forgets which files it did not find there
        note = self._folder.note(job)
        for warning in note.warnings if note else ():
            self._say_once(f"warning: {warning}")
        return note

    def _read(self, job: Job, *, has_ended: bool) -> None:
        pending, ledger, note = self._pending(), self._ledger, self._note(job)
        if not (own := [name for name in job.work if name in pending]):
            return
        before = ledger.count("pending")
        for name in own if has_ended else filter(own.__contains__, note.done if note else ()):
            if harness.is_whole(ledger.folder_of(pending[name][0])):
                own = [other for other in own if other != name]
                for cell in map(ledger.cells.__getitem__, pending[name]):
                    cell.status = "done"
                    say(f"Finished {ledger.count('done')}/{len(ledger.cells)}: {cell.describe()}")
        errors = dict(note.errors) if note else {}
        lost = [name for name in own if name not in errors]
        if has_ended and lost and (given_up := self._given_up(job, note, lost)):
            errors |= dict.fromkeys(given_up, ledger.failures.add(SelectorError(self._how_it_ended(job))))
        for name in own:
            if name in errors and job.name not in self._leaving:
                self._say_once(f"Failed: {errors[name]}")
                for cell in map(ledger.cells.__getitem__, pending[name]):
                    cell.status, cell.error = "failed", errors[name]
        if ledger.count("pending") != before:
            ledger.save()

    def _given_up(self, job: Job, note: Note | None, lost: list[str]) -> list[str]:
        """Of the cells that a dead job leaves, those that fail. The others get a new job."""
        word = self._running.states[job.name].word
        if job.name in self._leaving:
            return []
        if note is None or word == "cancelled" or (not note.done and job.model in self._fruitless):
            return lost
        (self._fruitless.discard if note.done else self._fruitless.add)(job.model)
        given_up = [name for name in lost if name == note.current and word not in _NOT_THE_CELLS_FAULT]
        if left := len(lost) - len(given_up):
            say(f"{self._how_it_ended(job)} A new one takes over {counted(left, 'cell')}.")
        return given_up

    def _how_it_ended(self, job: Job) -> str:
        word, log_file = self._running.states[job.name].word.replace("_", " "), self._folder.log(job)
        where = f"See {log_file}." if log_file.exists() else f"It wrote no log. Can it reach {self._folder.study}?"
        return f"The {job.describe()} ended early: {word}.{'' if word == 'cancelled' else f' {where}'}"

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
