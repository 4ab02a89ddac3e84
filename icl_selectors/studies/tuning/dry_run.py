"""`tune --dry_run`: the cells up to the first round that is not finished, and a bound for the rounds after it."""

from pathlib import Path

from icl_selectors.core.study_state import StudyState
from icl_selectors.studies.dry_run import DryRun, Line
from icl_selectors.studies.grid import Grid
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.tuning.tuner import Tuner


def plan_tuning(tuner: Tuner, folder: Path) -> DryRun:
    dry_run = DryRun()

    def run_round(grid: Grid, loader: TaskLoader, own: Path) -> StudyState:
        state = dry_run.run_grid(grid, loader, own)
        for line in dry_run.lines:
            line.round = line.round or own.name
        return state

    if tuner.run(folder, run_round):
        return dry_run
    last = [line for line in dry_run.lines if line.round == dry_run.lines[-1].round]
    for contest in tuner.contests:
        lines = [line for line in last if (line.model, line.task) == (contest.label, contest.part.name)]
        if times := contest.race.later_work():
            docs, tokens = sum(line.docs for line in lines), sum(line.prompt_tokens for line in lines)
            later = Line(contest.label, contest.part.name, "those that go on", None, None, "later")
            later.docs, later.prompt_tokens = round(times * docs), round(times * tokens)
            later.note = "Later rounds take less if a winner is clear early. Selection for their rows is not counted."
            dry_run.lines.append(later)
    return dry_run
