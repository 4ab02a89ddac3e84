"""Runs a study as one grid, or as a grid for each round of its races. A grid selects all its shots first."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from filelock import FileLock, Timeout
from more_itertools import flatten, map_reduce

from icl_selectors import files
from icl_selectors.errors import SelectorError
from icl_selectors.report.build import build_report
from icl_selectors.report.output import publish, withdraw
from icl_selectors.results.study_state import CELLS_FOLDER, STATE_FILE, Cell, StudyState, read_state
from icl_selectors.studies.cells import evaluate_models
from icl_selectors.studies.grid import Column, Grid
from icl_selectors.studies.jobs.folder import JobFolder
from icl_selectors.studies.ledger import Ledger, keep_earlier_models, say, warn_of_cells_left_out
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.race import RaceToRank
from icl_selectors.studies.selecting import select_cells
from icl_selectors.studies.spec import Study
from icl_selectors.text import counted

if TYPE_CHECKING:
    from icl_selectors.studies.jobs.dispatching import Dispatcher, Scheduler

_HOW_TO_GO_ON = "To pick them up and finish the study, run the command that started them again."

RunGrid = Callable[[Grid, Path], Sequence[Cell]]  # `run_grid`, or a dry run's


def compare(study: Study, loader: TaskLoader, folder: Path, run: RunGrid) -> bool:
    """Runs the study and writes its report. Gives whether every cell is done."""
    if study.stop_early:
        contest = EarlyStop(loader)
        with only_writer(folder / CELLS_FOLDER):
            run_rounds([contest], loader.grid, run, lambda _number: (contest.heading(), folder))
        cells: Iterable[Cell] = contest.cells.values()
    else:
        cells = run(loader.grid, folder)
    if any(done := [cell.status == "done" for cell in cells]):
        publish(build_report([folder]), folder)
    return all(done)


def run_grid(loader: TaskLoader, scheduler: "Scheduler | None", grid: Grid, folder: Path) -> list[Cell]:
    """A whole study, or one round of a race. Gives the cells of `grid.cells()`, in their order."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SelectorError("Run a study without a launcher. For several GPUs, use --workers N, or parallelize=True.")
    if scheduler:
        scheduler.check(grid)
    ledger = Ledger(grid, folder)
    with only_writer(folder / CELLS_FOLDER), _jobs(loader, ledger, scheduler) as jobs:
        # Reading it first also spares another program's file, or a newer format.
        before = read_state(folder).cells if (folder / STATE_FILE).exists() else []
        if jobs:
            jobs.select()
        waiting = {} if jobs else dict(select_cells(loader, ledger))
        if grid is loader.grid:  # so not in a round
            keep_earlier_models(ledger)
        warn_of_cells_left_out(ledger, before)
        ledger.save()
        withdraw(folder)  # if this run fails or is stopped, the last one's report must not pass for its own
        if finished := len(ledger.having("done")):
            say(f"{finished} of {len(ledger.cells)} cells are already finished.")
        if jobs:
            jobs.evaluate()
        else:
            evaluate_models(ledger, waiting)
    if failed := len(ledger.having("failed")):
        say(f"{failed} of {len(ledger.cells)} cells failed: see {ledger.failures.path}. Run again to retry them.")
    return ledger.state.cells


@contextmanager
def _jobs(loader: TaskLoader, ledger: Ledger, scheduler: "Scheduler | None") -> Iterator["Dispatcher | None"]:
    """None for a study in this process, which cannot start while an earlier command's jobs run."""
    folder = JobFolder(ledger.folder)
    if not (scheduler or folder.jobs()):
        _clear_up(ledger)
        yield None
        return
    from icl_selectors.studies.jobs.dispatching import Dispatcher, Running  # these need Unix

    if not (running := Running(folder)).jobs:
        _clear_up(ledger)
    elif not scheduler:
        raise SelectorError(f"{ledger.folder} has {running.describe(running.jobs)}\n{_HOW_TO_GO_ON}")
    try:
        yield Dispatcher(loader, ledger, scheduler, running) if scheduler else None
    except BaseException:
        with suppress(SelectorError):
            running.look()
        if running.jobs:
            say(f"\nThe study has {running.describe(running.jobs)}\n{_HOW_TO_GO_ON}")
        raise


def _clear_up(ledger: Ledger) -> None:
    """Only while no job writes there."""
    if all(cell.status != "failed" for cell in ledger.earlier):  # of an earlier round
        ledger.failures.path.unlink(missing_ok=True)
    for unfinished in (ledger.folder / CELLS_FOLDER).glob(".*.tmp"):  # left by a run that was killed
        files.remove(unfinished)


@contextmanager
def only_writer(inside: Path) -> Iterator[None]:
    """`inside` is the subfolder of the output that holds the work. Its holder may enter again."""
    lock, folder = FileLock(inside / ".lock", is_singleton=True), inside.parent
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


class Contest(Protocol):
    """A race, with the cells that score its entrants."""

    def next_columns(self) -> list[Column]:
        """Each has one model. There are none when the race is over."""

    def describe_round(self) -> str: ...

    def end_round(self, cells: Sequence[Cell], folder: Path) -> None:
        """`cells` are those of `next_columns`, in their order."""


def run_rounds(
    contests: Sequence[Contest], grid: Grid, run: RunGrid, place: Callable[[int], tuple[StudyState, Path]]
) -> bool:
    """Whether the races came to their end. A round that leaves a cell pending, as a dry run's may, is the last.

    `place` gives the heading and the folder of the round with that number.
    To resume is to run all rounds again, since finished cells are found and lead to the same decisions.
    """
    for number in count(1):
        if not (asked := {contest: columns for contest in contests if (columns := contest.next_columns())}):
            break
        for contest in asked:
            say(f"Round {number}: {contest.describe_round()}.")
        alike = map_reduce(flatten(asked.values()), _key)  # models with the same docs and shots share one selection
        shared = [replace(same[-1], models=tuple(one.models[0] for one in same)) for same in alike.values()]
        heading, folder = place(number)
        ran = run(own := replace(grid, columns=shared, heading=heading), folder)
        if any(cell.status == "pending" for cell in ran):
            return False
        cells = {(label, _key(shared[column])): cell for (label, column), cell in zip(own.cells(), ran, strict=True)}
        for contest, columns in asked.items():
            contest.end_round([cells[column.models[0], _key(column)] for column in columns], folder)
    return True


def _key(column: Column) -> object:
    return column.task, column.held_out, column.sampler.title, column.shots, column.seed


class EarlyStop:
    """The contest of `compare --stop_early`, whose entrants are the study's cells.

    A round's cell has all the docs so far, and takes the earlier answers from the round before. So it is a whole run of
    lm-eval, and the verdicts on which the study stops are those of its report.
    """

    def __init__(self, loader: TaskLoader) -> None:
        self._grid = grid = loader.grid
        self.cells = grid.cells()  # each as of its last round
        if len(grid.models) == len({column.sampler.title for column in grid.columns}) == 1:
            raise SelectorError("--stop_early needs something to compare: name two models, or two selectors.")
        docs = 0
        for column in grid.columns:
            with suppress(Exception):  # a task that does not load fails its own cells, and no others
                docs = max(docs, sum(map(len, loader.docs(column, column.models[0]).values())))
        self.race = RaceToRank(self.cells, docs)

    def heading(self) -> StudyState:
        """For the next round's study.json, with the cells that have stopped."""
        stopped = [cell for place, cell in self.cells.items() if place not in self.race.running]
        return self._grid.heading.model_copy(update={"looks": self.race.looks, "cells": stopped})

    def next_columns(self) -> list[Column]:
        return [
            replace(self._grid.columns[number], models=(label,), share=self.race.share)
            for label, number in self.cells
            if (label, number) in self.race.running
        ]

    def describe_round(self) -> str:
        going_on = f"{len(self.race.running)} of {counted(len(self.cells), 'cell')}"
        return f"{going_on}, on {100 * self.race.share:.3g}% of the docs"

    def end_round(self, cells: Sequence[Cell], folder: Path) -> None:
        self.cells |= zip([place for place in self.cells if place in self.race.running], cells, strict=True)
        done = {place: cell for place, cell in self.cells.items() if cell.status == "done"}
        ran, pairs = self.race.running & done.keys(), []
        for row, other, difference in build_report([folder]).deciding if done else ():
            folders = {run.results.path.parent.name for run in (*row.runs, *other.runs)}
            pairs.append(({place for place, cell in done.items() if cell.folder in folders}, difference))
        settled = self.cells.keys() - done.keys() | {place for places, _ in pairs for place in places}
        self.race.end_round(pairs)
        if self.race.share <= 1:
            # A cell that is in no pair, such as one model's zero shots, goes on as long as the rest of its task.
            stopped = {self.cells[place].task for place in settled}
            stopped -= {self.cells[place].task for place in self.race.running}
            self.race.running |= {place for place in ran - settled if self.cells[place].task not in stopped}
