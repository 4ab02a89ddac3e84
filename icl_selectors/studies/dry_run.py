"""`--dry_run`: what a grid would cost, with a line for each cell."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from more_itertools import map_reduce
from tabulate import tabulate

from icl_selectors.files import write_atomically
from icl_selectors.harness.models.token_counts import PromptsWritten, TokenCounter, WeightlessLM
from icl_selectors.harness.run.select import shots_of
from icl_selectors.results.study_state import Cell
from icl_selectors.selection.exclusions import Exclusions, fields_named
from icl_selectors.selection.pipeline import Assembly, Pipeline
from icl_selectors.selectors.bm25 import BM25Selector
from icl_selectors.selectors.random import RandomSelector
from icl_selectors.shots import Shots
from icl_selectors.studies import cells
from icl_selectors.studies.grid import Grid
from icl_selectors.studies.ledger import Ledger
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.selecting import Foreseen, foresee, plan_cells
from icl_selectors.studies.spec import Model
from icl_selectors.studies.tuner import Tuner
from icl_selectors.text import counted, csv_text, visible

PLAN_FILE = "plan.csv"
_SAMPLED, _FEWEST_SAMPLED = 200, 20  # docs of a cell, and of each of its tasks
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

    def __init__(self, loader: TaskLoader) -> None:
        self._loader = loader
        self.lines: list[Line] = []
        self._counted: set[str] = set()
        self._models: dict[str, WeightlessLM] = {}

    def _run_grid(self, grid: Grid, folder: Path) -> list[Cell]:
        """As `runner.run_grid`, but a cell that is not finished stays pending."""
        ledger, number = Ledger(grid, folder), folder.name if grid.columns[0].held_out else ""
        lines = {
            place: Line(cell.model, cell.task, cell.sampler, cell.num_fewshot, cell.seed, number)
            for place, cell in ledger.cells.items()
        }
        for place, plan in plan_cells(self._loader, ledger, foresee):
            with ledger.failing([place]):
                self._fill(lines[place], grid, plan)
        for place, cell in ledger.cells.items():
            lines[place].status, lines[place].note = cell.status, cell.error or lines[place].note
        self.lines += lines.values()
        return ledger.state.cells

    def _add_later_rounds(self, tuner: Tuner) -> None:
        """A bound for the rounds after the first that is not finished."""
        last = [line for line in self.lines if line.round == self.lines[-1].round]
        for contest in tuner.contests:
            lines = [line for line in last if (line.model, line.task) == (contest.label, contest.part.name)]
            if times := contest.race.later_work():
                docs, tokens = sum(line.docs for line in lines), sum(line.prompt_tokens for line in lines)
                later = Line(contest.label, contest.part.name, "those that go on", None, None, "later")
                later.docs, later.prompt_tokens = round(times * docs), round(times * tokens)
                later.note = "Later rounds take less if a winner is clear early. Their selection is not counted."
                self.lines.append(later)

    def _fill(self, line: Line, grid: Grid, plan: Foreseen) -> None:
        label, model = line.model, grid.models[line.model]
        lm = self._models[label] = self._models.get(label) or WeightlessLM(model.model_args)
        line.docs, line.shots_cached = sum(map(len, cells.docs_of(plan).values())), not plan.unselected
        line.prompt_tokens = _prompt_tokens(plan, lm, model, grid.confirm_run_unsafe_code)
        new = [cost for key, cost in plan.costs.items() if key not in self._counted]
        self._counted.update(plan.costs)
        line.rows_to_encode, line.lm_calls = sum(one.rows_to_encode for one in new), sum(one.lm_calls for one in new)
        notes = {
            "No tokenizer was found, so tokens are guessed from bytes.": lm.tokenizer is None,
            "Rationales are counted as unwritten, and their tokens are left out.": plan.lacks_rationales,
        }
        line.note = " ".join(note for note, applies in notes.items() if applies)

    def publish(self, folder: Path, tuner: Tuner | None) -> bool:
        """Makes the plan of the study or of its tuning, prints it, and writes it. Gives whether no cell would fail."""
        if not tuner:
            self._run_grid(self._loader.grid, folder)
        elif not tuner.run(folder, self._run_grid):
            self._add_later_rounds(tuner)
        records = [asdict(line) for line in self.lines]
        names = [name for name in records[0] if name != "round" or tuner]
        write_atomically(folder / PLAN_FILE, csv_text(records, names).encode())
        print(f"{_terminal_text(self.lines)}\n\nWrote {PLAN_FILE} in {folder}. Nothing was run.")
        return all(line.status != "failed" for line in self.lines)


def _sampled_shots(plan: Foreseen, samples: Mapping[str, Sequence[int]]) -> dict[str, Shots]:
    """Those of the sampled docs. Where they are not selected yet, others of about the same length stand in."""
    sampled = {
        name: replace(shots, docs=tuple(shots.by_id[position] for position in samples[name]))
        for name, shots in plan.shots.items()
    }
    stand_ins = {pipeline: _stand_in(pipeline.selector) for pipeline in set(plan.unselected.values())}
    for name, pipeline in plan.unselected.items():
        task = plan.tasks[name]
        queries = [task.rows.queries[position] for position in samples[name]]
        record = task.record.model_copy(update={"options": task.selector.options.model_dump()})
        sampled[name] = shots_of(
            task, record, zip(queries, stand_ins[pipeline].select(queries, task.num_fewshot), strict=True)
        )
    return sampled


def _stand_in(selector: Any) -> Pipeline:
    """A pool may mix short and long rows. A selector that reads the doc takes those of its kind, as BM25 does."""
    kind = RandomSelector if selector.name == "random" or selector.same_for_all else BM25Selector
    method = kind(seed=selector.seed, fixed=selector.options.fixed, **fields_named(selector.options))
    pool, context = selector.pool, selector.context
    return Pipeline(Assembly.of(method, pool, context), Exclusions(pool, method.options, context))


def _prompt_tokens(plan: Foreseen, lm: WeightlessLM, model: Model, confirm_run_unsafe_code: bool) -> int:
    """lm-eval writes the prompts of an even sample of each task's docs, which are counted and scaled up."""
    docs = cells.docs_of(plan)
    most = max(_FEWEST_SAMPLED, _SAMPLED // len(docs))
    samples = {name: sorted({own[place * len(own) // most] for place in range(most)}) for name, own in docs.items()}
    arguments = plan.arguments | {"samples": samples}
    sampled = replace(plan, shots=_sampled_shots(plan, samples), arguments=arguments)
    with cells.own_generation_settings(plan), suppress(PromptsWritten):
        sampled.evaluate(model=lm, confirm_run_unsafe_code=confirm_run_unsafe_code, **cells.prompt_settings(model))
    total = 0.0
    for name, task in plan.loaded["tasks"].items():
        tokens = cells.prompt_tokens(((one.doc_id, one.args) for one in task.instances), TokenCounter(lm))
        total += tokens * len(docs[name]) / len(samples[name])
    return round(total)


def _terminal_text(lines: Sequence[Line]) -> str:
    def figures(own: Sequence[Line]) -> list[str]:
        return [f"{sum(getattr(line, name) for line in own):,}" for name in _FIGURES]

    rows = [["Selector", "Shots", "Seed", *_FIGURES.values(), "Cached"]]
    sections = map_reduce(lines, lambda line: f"{line.model} on {line.task}{line.round and f', round {line.round}'}")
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
