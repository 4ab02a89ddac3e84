"""Runs `tune`: each round of all its races is one grid, in a folder of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import StudyState
from icl_selectors.errors import SelectorError, log, unknown
from icl_selectors.harness.holdout.drawing import Holdout
from icl_selectors.studies.grid import Column, Grid, plan_grid
from icl_selectors.studies.ledger import say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.spec import SamplerSpec, TuningStudy
from icl_selectors.studies.tuning.contest import Contest

ROUNDS_FOLDER = "rounds"

RunRound = Callable[[Grid, TaskLoader, Path], StudyState]


class Tuner:
    """Construction checks the study and holds the rows out. It loads no model."""

    def __init__(self, study: TuningStudy, *, confirm_run_unsafe_code: bool = False) -> None:
        self.study, self.grid = study, plan_grid(study, confirm_run_unsafe_code=confirm_run_unsafe_code)
        self.loader, samplers = TaskLoader(self.grid), _fit_for_tuning(study.completed_samplers())
        pools, queries = (_values(samplers, option) for option in ("pool", "query"))
        self.contests: list[Contest] = []
        for suite in study.tasks:
            holdout = Holdout(suite, study.rows_to_hold_out, study.seeds[0], pools, queries[0] if queries else None)
            for label in self.grid.models:
                drawn = self.loader.drawn(holdout, label)
                self.contests += [Contest(study, samplers, label, drawn, part) for part in range(len(drawn.parts))]
        self._check_metrics()
        if idle := [key for key in ("baseline", "average", "published") if getattr(study, key)]:
            log.warning(f"The study's {' and '.join(idle)} {'have' if idle[1:] else 'has'} no effect on tuning.")

    def _check_metrics(self) -> None:
        tasks = [task for contest in self.contests for task in contest.drawn.loaded["tasks"].values()]
        known = {"all", *(metric for task in tasks for metric in task.aggregation())}
        known |= {one["name"] for task in tasks for one in task.get_config("filter_list") or ()}
        if self.study.metrics and known.isdisjoint(self.study.metrics):
            raise unknown("metric", self.study.metrics[0], known - {"all"})

    def run(self, folder: Path, run_round: RunRound) -> bool:
        """Whether the races came to their end. A round that leaves a cell pending, as a dry run's may, is the last."""
        for number in count(1):
            asked = {contest: columns for contest in self.contests if (columns := contest.next_columns())}
            if not asked:
                break
            for contest in asked:
                docs, running = contest.race.next_docs(), counted(len(contest.race.running), "candidate")
                rows = f"held-out rows {docs.start + 1} to {docs.stop} of {contest.race.docs}"
                done = f"{min(1, contest.race.spent / contest.race.budget):.0%} of its work is done"
                say(f"Round {number} of {contest.label} on {contest.part.name}: {running}, {rows}; {done}.")
            columns, places = _merged(list(asked.values()))
            heading = StudyState(title=f"Round {number} of tuning, on held-out rows. These are not test scores.")
            grid, own = replace(self.grid, columns=columns, heading=heading), folder / ROUNDS_FOLDER / str(number)
            cells = dict(zip(grid.cells(), run_round(grid, self.loader, own).cells, strict=True))
            if any(cell.status == "pending" for cell in cells.values()):
                return False
            for contest, numbers in zip(asked, places, strict=True):
                contest.end_round([cells[contest.label, place] for place in numbers], own)
        return True


def _fit_for_tuning(samplers: Sequence[SamplerSpec]) -> list[SamplerSpec]:
    """A checkpoint, saved shots or another task's training may have seen the held-out rows."""
    kept = []
    for sampler in samplers:
        if sampler.trained_on or sampler.options.get("checkpoint") or sampler.name == "replay":
            log.warning(f"{sampler.title} is left out: it was made before any row was held out, and may know them.")
        else:
            kept.append(sampler)
    if not kept:
        raise SelectorError("No selector is left to tune.")
    return kept


def _values(samplers: Sequence[SamplerSpec], option: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(sampler.options[option]) for sampler in samplers if sampler.options.get(option)))


def _merged(asked: Sequence[Sequence[Column]]) -> tuple[list[Column], list[list[int]]]:
    """Models that ask for the same column share it. Also gives where each of the asked ones went."""
    numbers: dict[object, int] = {}
    merged: list[Column] = []

    def place(column: Column) -> int:
        number = numbers.setdefault((column.held_out, column.sampler.title, column.shots, column.seed), len(merged))
        if number == len(merged):
            merged.append(column)
        else:
            merged[number] = replace(column, models=(*merged[number].models, *column.models))
        return number

    return merged, [list(map(place, columns)) for columns in asked]
