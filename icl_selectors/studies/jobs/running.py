"""The jobs that are running in a study's folder, whichever command submitted them."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from icl_selectors.core.plural import counted
from icl_selectors.errors import SelectorError
from icl_selectors.studies.jobs import local, slurm
from icl_selectors.studies.jobs.folder import Job, JobFolder
from icl_selectors.studies.jobs.scheduler import Scheduler, State
from icl_selectors.studies.jobs.worker import Worker

_KINDS = {"local": local, "slurm": slurm}


class Running:
    def __init__(self, folder: JobFolder) -> None:
        self.folder, self.jobs = folder, folder.jobs()
        self.states: dict[str, State] = {}
        try:
            self.look()
        except slurm.QueueError as error:
            raise SelectorError(f"{error}\nIf you know that they have ended, remove {folder.path}.") from None

    def look(self) -> list[Job]:
        """Forgets the jobs that have ended, and gives them."""
        for kind, jobs in self._by_kind(self.jobs).items():
            self.states |= _KINDS[kind].states(jobs, self.folder)
        if ended := [job for job in self.jobs if self.states[job.name].has_ended]:
            self.jobs = [job for job in self.jobs if job not in ended]
            self.folder.write_jobs(self.jobs)
        return ended

    def submit(self, scheduler: Scheduler, workers: Sequence[Worker], environment: dict[str, str]) -> None:
        with _deaf_to_the_terminal():
            self.jobs += [worker.job for worker in workers]
            self.folder.write_jobs(self.jobs)
            os.environ.update(environment)
            try:
                ids = scheduler.submit(workers)
            finally:
                for name in environment:
                    del os.environ[name]
            for worker, number in zip(workers, ids, strict=True):
                worker.job.id = number
            self.folder.write_jobs(self.jobs)

    def describe(self, jobs: Sequence[Job]) -> str:
        """Which they are, and how to cancel them."""
        by_kind = self._by_kind(jobs).items()
        commands = [command for kind, own in by_kind for command in _KINDS[kind].cancel_commands(own, self.folder)]
        listed = "".join(f"\n  {job.describe()}" for job in jobs)
        return f"{counted(len(jobs), 'job')} still running or queued:{listed}\nTo cancel: {'; '.join(commands)}"

    @staticmethod
    def _by_kind(jobs: Sequence[Job]) -> dict[str, list[Job]]:
        return {kind: own for kind in _KINDS if (own := [job for job in jobs if job.cluster == kind])}


@contextmanager
def _deaf_to_the_terminal() -> Iterator[None]:
    """Ctrl-C waits until a submission is whole. Local workers inherit the mask, and so outlive Ctrl-C and a logout."""
    is_main, caught = threading.current_thread() is threading.main_thread(), []
    # Any other thread may still take the signal.
    handler = signal.signal(signal.SIGINT, lambda *_: caught.append(True)) if is_main else None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if is_main:
            signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)
