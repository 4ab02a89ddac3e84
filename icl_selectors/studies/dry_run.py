"""`--dry_run`: what a grid would cost, with a line for each cell."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tabulate import tabulate

from icl_selectors.core.escaping import csv_text, visible
from icl_selectors.core.files import write_atomically
from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import StudyState
from icl_selectors.harness.models.weightless import WeightlessLM
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.run.costing import Foreseen, foresee, foreseen_tokens
from icl_selectors.studies.grid import Grid, plan_grid
from icl_selectors.studies.ledger import Ledger, say
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.selecting import folder_name, model_fingerprints, shots_fingerprint
from icl_selectors.studies.spec import Study

PLAN_FILE = "plan.csv"
_FIGURES = {
    "docs": "Docs",
    "prompt_tokens": "Prompt tokens",
    "rows_to_encode": "Rows to encode",
    "lm_calls": "LM calls",
}


@dataclass
class Line:
    model: str
    task: str
    selector: str
    shots: int | None
    seed: int | None
    round: str = ""  # of tuning
    docs: int = 0
    prompt_tokens: int = 0
    rows_to_encode: int = 0
    lm_calls: int = 0
    shots_cached: bool = False
    status: str = "pending"
    note: str = ""


class DryRun:
    """Work that cells share is counted for the first of them."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._counted: set[str] = set()
        self._models: dict[str, WeightlessLM] = {}

    def run_grid(self, grid: Grid, loader: TaskLoader, folder: Path) -> StudyState:
        """As `runner.run_grid`, but a cell that is not finished stays pending."""
        ledger = Ledger(grid, folder)
        lines = {
            place: Line(cell.model, cell.task, cell.sampler, cell.num_fewshot, cell.seed)
            for place, cell in ledger.cells.items()
        }
        fingerprints = model_fingerprints(grid, ledger)
        for number, column in enumerate(grid.columns):
            say(f"Planning {number + 1}/{len(grid.columns)}: {column.cell('').describe_shots()}")
            for sharing in loader.sharing(column, (label for label in fingerprints if label in column.models)):
                with ledger.failing((label, number) for label in sharing):
                    models = [grid.models[label] for label in sharing]
                    found = foresee(loader.manager(column, sharing[0]), column, grid.scorer, models)
                    shots = shots_fingerprint(column, found.plan) if found.is_exact else None
                    for label in sharing:
                        cell = ledger.cells[label, number]
                        if shots:
                            cell.folder = folder_name(grid.models[label], fingerprints[label], column, shots)
                        with ledger.failing([(label, number)]):
                            self._fill(lines[label, number], grid, found)
                            if shots and harness.is_whole(ledger.folder_of((label, number))):
                                cell.status = "done"
        for place, cell in ledger.cells.items():
            lines[place].status, lines[place].note = cell.status, cell.error or lines[place].note
        self.lines += lines.values()
        return ledger.state

    def _fill(self, line: Line, grid: Grid, found: Foreseen) -> None:
        label, model = line.model, grid.models[line.model]
        lm = self._models[label] = self._models.get(label) or WeightlessLM(model.model_args)
        line.docs, line.shots_cached = sum(harness.docs_of(found.plan).values()), found.is_exact
        line.prompt_tokens = foreseen_tokens(found.plan, lm, model, grid.confirm_run_unsafe_code)
        new = [cost for key, cost in found.costs.items() if key not in self._counted]
        self._counted.update(found.costs)
        line.rows_to_encode, line.lm_calls = sum(one.rows_to_encode for one in new), sum(one.lm_calls for one in new)
        notes = {
            "No tokenizer was found, so tokens are guessed from bytes.": lm.tokenizer is None,
            "Rationales are counted as unwritten, and their tokens are left out.": found.lacks_rationales,
        }
        line.note = " ".join(note for note, applies in notes.items() if applies)

    def publish(self, folder: Path) -> bool:
        """Prints the plan, and writes it. Gives whether no cell would fail."""
        records = [asdict(line) for line in self.lines]
        names = [name for name in records[0] if name != "round" or any(line.round for line in self.lines)]
        write_atomically(
            folder / PLAN_FILE, csv_text([names, *([one[name] for name in names] for one in records)]).encode()
        )
        print(f"{_terminal_text(self.lines)}\n\nWrote {PLAN_FILE} in {folder}. Nothing was run.")
        return all(line.status != "failed" for line in self.lines)


def plan_study(study: Study, folder: Path, *, confirm_run_unsafe_code: bool = False) -> DryRun:
    grid, dry_run = plan_grid(study, confirm_run_unsafe_code=confirm_run_unsafe_code), DryRun()
    dry_run.run_grid(grid, TaskLoader(grid), folder)
    return dry_run


def _terminal_text(lines: Sequence[Line]) -> str:
    def figures(own: Sequence[Line]) -> list[str]:
        return [f"{sum(getattr(line, name) for line in own):,}" for name in _FIGURES]

    rows = [["Selector", "Shots", "Seed", *_FIGURES.values(), "Cached"]]
    sections: dict[str, list[Line]] = {}
    for line in lines:
        sections.setdefault(f"{line.model} on {line.task}{line.round and f', round {line.round}'}", []).append(line)
    for title, own in sections.items():
        rows.append([visible(title)])
        for line in own:
            state = {"done": "all", "failed": "would fail"}.get(line.status, "shots" if line.shots_cached else "")
            counts = ("" if count is None else str(count) for count in (line.shots, line.seed))
            rows.append([f"  {visible(line.selector)}", *counts, *figures([line]), state])
    for title, status in (("Finished", "done"), ("To run", "pending")):
        own = [line for line in lines if line.status == status]
        rows.append([f"{title}: {counted(len(own), 'cell')}", "", "", *figures(own)])
    alignment = ["left", *["right"] * 6, "left"]
    table = tabulate(rows, (), "plain", disable_numparse=True, colalign=alignment, preserve_whitespace=True)
    legend = "Tokens are estimates. Rows and LM calls are the most that selection can take, shared work counted once."
    return "\n".join([table, "", legend, *dict.fromkeys(f"Note: {visible(line.note)}" for line in lines if line.note)])
