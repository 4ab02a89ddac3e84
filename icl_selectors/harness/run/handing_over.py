"""A plan's shots as a file, so that another process gives its model the same ones and selects nothing."""

import json
from collections.abc import Sequence
from pathlib import Path

from icl_selectors.core.files import write_atomically
from icl_selectors.core.record import Record
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.examples import Selection
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import cells
from icl_selectors.harness.run.plan import Plan
from icl_selectors.harness.run.stock_task import StockTask
from icl_selectors.harness.run.task_selection import TaskSelection

FORMAT_VERSION = 1


def save_shots(plan: Plan, path: Path) -> None:
    selected = {
        name: {
            "record": selection.record.stored(),
            "ranked": [(position, one.ids, one.scores, one.fixed) for position, one in selection.ranked.items()],
            "lost": list(selection.lost.items()),
        }
        for name, selection in plan.selected.items()
    }
    saved = {
        "format_version": FORMAT_VERSION,
        "checkpoint": plan.flags.get("fewshot_sampler_args", {}).get("checkpoint"),
        "selected": selected,
        "stock": {name: task.record.stored() for name, task in plan.stock.items()},
    }
    write_atomically(path, json.dumps(saved, default=str).encode())


def restore_shots(
    path: Path, manager: TaskManager, column: cells.StudyColumn, scorer_model: cells.Model, model: cells.Model
) -> Plan:
    """Reads the tasks anew. Only the plan's fingerprint tells whether they are still those that were selected for."""
    saved = json.loads(path.read_bytes())
    if saved["format_version"] != FORMAT_VERSION:
        raise SelectorError(f"Another version of icl-selectors wrote {path}. Run the study again.")

    def in_place_of_selecting(selection: TaskSelection, _positions: Sequence[int], _shots: int) -> None:
        if own := saved["selected"].get(selection.name):
            selection.ranked = {position: Selection(*ranked) for position, *ranked in own["ranked"]}
            selection.lost = dict(own["lost"])
        selection.drop_selector()

    scorer, trained = cells.scorer_for(scorer_model), {"checkpoint": saved["checkpoint"]}
    options = column.sampler.options | (trained if column.sampler.trained_on else {})
    with scorer.selecting_beside():
        plan = cells.plan_column(manager, column, options, scorer, [model], in_place_of_selecting)
    for name, selection in list(plan.selected.items()):
        if name in saved["selected"]:
            selection.record = Record.read(saved["selected"][name]["record"])
        else:  # the selector refused it only when it came to rank
            record = Record.read(saved["stock"][name])
            plan.stock[name] = StockTask(selection.rows.task, record.selector, UnsuitableTaskError(record.reason))
            del plan.selected[name]
    return plan
