"""The step of a study that loads one model, and runs the cells that it lacks."""

from icl_selectors.core import hardware
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.run.repeats import Repeats
from icl_selectors.studies.grid import Grid, Place
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.progress import Progress
from icl_selectors.studies.selecting import Waiting


def evaluate_model(grid: Grid, label: str, waiting: dict[Place, Waiting], ledger: Ledger, progress: Progress) -> None:
    """Takes the model's cells out of `waiting` as it goes, since their tasks hold every prompt."""
    own = {place: waiting.pop(place) for place in ledger.of_model(label) if place in waiting}
    if not own:
        return
    with ledger.failing(list(own)):
        _evaluate(grid, label, own, ledger, progress)
    progress.give_up(label)
    ledger.save()
    hardware.free_memory()


def _evaluate(grid: Grid, label: str, waiting: dict[Place, Waiting], ledger: Ledger, progress: Progress) -> None:
    say(f"Loading {label}")
    model, unsafe = grid.models[label], grid.confirm_run_unsafe_code
    loaded = harness.load_model(model)
    for place in list(waiting):
        cell, work, folder = ledger.cells[place], waiting.pop(place), ledger.folder_of(place)
        ledger.begin(place, progress.describe())
        with ledger.failing([place]), progress.running(place):
            repeats = Repeats(folder.parent, work.model_fingerprint)
            harness.run_cell(work.plan, loaded, model, folder, repeats, confirm_run_unsafe_code=unsafe)
            cell.status = "done"
            if repeats.reused:
                say("Its prompts are those of a finished cell, so the model was not asked again.")
        ledger.save()
