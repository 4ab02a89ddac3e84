"""Submits a study's jobs, and follows them. A cell that a running job has is never given to another."""

import functools
import json
import os
import pickle
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from more_itertools import map_reduce
from submitit.core.utils import environment_variables

from icl_selectors import cache, hardware
from icl_selectors.errors import SelectorError, log
from icl_selectors.results.reader import is_whole
from icl_selectors.results.study_state import CELLS_FOLDER
from icl_selectors.settings.models import without_secrets
from icl_selectors.studies.grid import Place
from icl_selectors.studies.jobs import local, slurm
from icl_selectors.studies.jobs.folder import Job, JobFolder, Note, State
from icl_selectors.studies.jobs.worker import Worker
from icl_selectors.studies.keys import JOB_VARIABLE
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.selecting import NotCached, from_cache, hand_over
from icl_selectors.text import counted

Scheduler = local.LocalWorkers | slurm.Slurm

_KINDS = {"local": local, "slurm": slurm}
_NOT_THE_CELLS_FAULT = ("preempted", "node_fail", "timeout")


class Running:
    """The jobs that are running in a study's folder, whichever command submitted them."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder, self.jobs = folder, folder.jobs()
        self.states: dict[str, State] = {}
        try:
            self.look()
        except slurm.QueueError as error:
            raise SelectorError(f"{error}\nIf you know that they have ended, remove {folder.path}.") from None

    def look(self) -> list[Job]:
        """Forgets the jobs that have ended, and gives them."""
        for kind, jobs in map_reduce(self.jobs, lambda job: job.cluster).items():
            self.states |= _KINDS[kind].states(jobs, self.folder)
        if ended := [job for job in self.jobs if self.states[job.name].has_ended]:
            self.keep([job for job in self.jobs if job not in ended])
        return ended

    def keep(self, jobs: list[Job]) -> None:
        self.jobs = jobs
        self.folder.write_jobs(jobs)

    def describe(self, jobs: Sequence[Job]) -> str:
        """Which they are, and how to cancel them."""
        by_kind = map_reduce(jobs, lambda job: job.cluster).items()
        commands = [command for kind, own in by_kind for command in _KINDS[kind].cancel_commands(own, self.folder)]
        listed = "".join(f"\n  {job.describe()}" for job in jobs)
        return f"{counted(len(jobs), 'job')} still running or queued:{listed}\nTo cancel: {'; '.join(commands)}"


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Ctrl-C waits until a submission is whole. Local workers inherit the mask, and so outlive Ctrl-C and a logout."""
    caught = []
    handler = signal.signal(signal.SIGINT, lambda *_: caught.append(True))  # another thread may still take it
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)


class Dispatcher:
    """The two steps of a study, as jobs."""

    def __init__(self, loader: TaskLoader, ledger: Ledger, scheduler: Scheduler, running: Running) -> None:
        grid, self._loader, self._ledger = ledger.grid, loader, ledger
        self._scheduler, self._running, self._folder = scheduler, running, running.folder
        settings = [model.model_dump(include={"model_args", "gen_kwargs"}) for model in grid.every_model()]
        safe = list(map(without_secrets, settings))
        self._keyless = grid.with_settings(safe)
        self._environment = {JOB_VARIABLE: json.dumps(settings)} if safe != settings else {}
        self._say_once = functools.cache(say)
        self._stalled: set[str | None] = set()  # the models whose last job died with no cell finished
        # Slurm takes a while over a job that was cancelled before this command began.
        self._leaving = {job.name for job in running.jobs if running.states[job.name].word == "completing"}

    def select(self) -> None:
        if not self._scheduler.selects_in_a_job:
            hand_over(self._loader, self._ledger)
            hardware.free_memory()
            return
        columns = [replace(column, models=()) for column in self._keyless.columns]
        was_selected = self._folder.shots(cache.digest(columns)).with_suffix(".selected")
        if was_selected.exists():
            # Nothing stored is trusted, since a task or a selector may have been edited. The cache knows that.
            with suppress(NotCached):
                hand_over(self._loader, self._ledger, from_cache)
                if not self._ledger.having("failed"):  # only a job can tell whether the compute nodes lack a model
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
        others = [job for job in self._running.jobs if job not in ours]
        if others and self._ledger.state.looks == 1:  # or they are those of a later round
            log.warning(f"Earlier settings of this study have {self._running.describe(others)}")
        self._submit_unclaimed()
        for ended in self._looks():
            for job in (*ended, *self._running.jobs):
                self._read(job, has_ended=job in ended)
            if ended:
                self._submit_unclaimed()
            if not self._ledger.having("pending") and all(folders.isdisjoint(job.work) for job in self._running.jobs):
                return

    def _select_in_a_job(self) -> None:
        digest = cache.digest(replace(self._keyless, heading=None))  # type: ignore[arg-type]
        same = [job for job in self._running.jobs if job.work == [digest] and job.name not in self._leaving]
        (job,) = same[:1] or self._submit({None: [digest]})
        if same:
            say(f"Picking up {job.describe()}.")
        for _ in self._looks():
            if job not in self._running.jobs:
                break
        note = self._note(job)
        if not (note and note.selected):
            raise SelectorError(note.errors[digest] if note and note.errors else self._how_it_ended(job))
        for (place, cell), (found, shots) in zip(self._ledger.cells.items(), note.selected, strict=True):
            cell.status, cell.folder, cell.error = found.status, found.folder, found.error
            self._ledger.shots |= {place: shots} if shots else {}
            if cell.error:
                self._say_once(f"Failed: {cell.error}")

    def _looks(self) -> Iterator[list[Job]]:
        """Looks at the jobs again and again, and gives those that have ended since the last time."""
        started = time.monotonic()
        while True:
            try:
                ended = self._running.look()
            except slurm.QueueError as error:
                self._say_once(f"{error} Trying again.")
                ended = []
            for job in self._running.jobs:
                if (state := self._running.states.get(job.name)) and state.reason:
                    self._say_once(f"{job.batch} waits in the queue: {state.reason}.")
            yield ended
            time.sleep(min(self._scheduler.longest_pause, 1 + (time.monotonic() - started) / 30))

    def _pending(self) -> dict[str, list[Place]]:
        """By folder, which cells share if only their labels differ."""
        return map_reduce(self._ledger.having("pending"), lambda place: self._ledger.cells[place].folder)

    def _submit_unclaimed(self) -> None:
        """The pending cells that no job has, for as long as there is room."""
        claimed = {name for job in self._running.jobs for name in job.work}
        models = {name: places[0][0] for name, places in self._pending().items() if name not in claimed}
        wanted = map_reduce(models, models.get)
        while jobs := self._submit(wanted):
            for job in jobs:
                del wanted[job.model]

    def _submit(self, wanted: Mapping[str | None, list[str]]) -> list[Job]:
        """`wanted` is the work that no job has, by model. Returns the jobs that there was room for."""
        if not (jobs := self._scheduler.place(wanted, self._running.jobs)):
            return []
        pending, grid, workers = self._pending(), pickle.dumps(self._keyless), []
        for job in jobs:
            places = {name: pending[name][0] for name in job.work} if job.model else {}
            cells = {place[1]: (name, self._ledger.shots[place]) for name, place in places.items()}
            workers.append(Worker(self._folder, job, grid, bool(self._environment), cells))
        with _ctrl_c_held_back(), environment_variables(**self._environment):
            earlier = self._running.jobs
            self._running.keep([*earlier, *jobs])
            ids = self._scheduler.submit(workers, bool(earlier) and None not in wanted)
            jobs = [job.model_copy(update={"id": number}) for job, number in zip(jobs, ids, strict=False)]
            self._running.keep([*earlier, *jobs])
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
        before = ledger.having("pending")
        for name in list(own):
            if (has_ended or (note and name in note.done)) and is_whole(ledger.folder_of(pending[name][0])):
                own.remove(name)
                for cell in (ledger.cells[place] for place in pending[name]):
                    cell.status = "done"
                    say(f"Finished {len(ledger.having('done'))}/{len(ledger.cells)}: {cell.describe()}")
        errors = dict(note.errors) if note else {}
        lost = [name for name in own if name not in errors]
        if has_ended and lost and (given_up := self._given_up(job, note, lost)):
            errors |= dict.fromkeys(given_up, ledger.failures.add(SelectorError(self._how_it_ended(job))))
        for name in own:
            if name in errors and job.name not in self._leaving:
                self._say_once(f"Failed: {errors[name]}")
                ledger.fail(pending[name], errors[name])
        if ledger.having("pending") != before:
            ledger.save()

    def _given_up(self, job: Job, note: Note | None, lost: list[str]) -> list[str]:
        """Of the cells that a dead job leaves, those that fail. The others get a new job."""
        word = self._running.states[job.name].word
        if job.name in self._leaving:
            return []
        if note is None or word == "cancelled" or (not note.done and job.model in self._stalled):
            return lost
        self._stalled = self._stalled - {job.model} if note.done else self._stalled | {job.model}
        given_up = [name for name in lost if name == note.current and word not in _NOT_THE_CELLS_FAULT]
        if left := len(lost) - len(given_up):
            say(f"{self._how_it_ended(job)} A new one takes over {counted(left, 'cell')}.")
        return given_up

    def _how_it_ended(self, job: Job) -> str:
        word, log_file = self._running.states[job.name].word.replace("_", " "), self._folder.log(job)
        where = f"See {log_file}." if log_file.exists() else f"It wrote no log. Can it reach {self._folder.study}?"
        return f"The {job.describe()} ended early: {word}.{'' if word == 'cancelled' else f' {where}'}"
