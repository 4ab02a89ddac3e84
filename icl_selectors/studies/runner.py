"""Runs a study: selects for every cell first, then loads each model once for the cells that it still lacks."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from icl_selectors import cache
from icl_selectors.core import files, hardware
from icl_selectors.core.record import STOCK, STOCK_SAMPLERS
from icl_selectors.core.secrets import without_secrets
from icl_selectors.core.study_state import CELLS_FOLDER, STATE_FILE, Cell, StudyState, read_state, write_state
from icl_selectors.errors import SelectorError
from icl_selectors.harness.run import cells as harness
from icl_selectors.harness.run.fingerprint import plan_fingerprint
from icl_selectors.harness.run.plan import Plan
from icl_selectors.harness.run.repeats import Repeats
from icl_selectors.harness.tasks.manager import task_manager
from icl_selectors.report.output import withdraw
from icl_selectors.selectors.registry import make_selector, selector_class
from icl_selectors.studies.failures import FailureLog
from icl_selectors.studies.spec import Model, SamplerSpec, Study


@dataclass
class Column:
    """One choice of shots, which every model sees."""

    task: str
    sampler: SamplerSpec
    shots: int | None
    seed: int
    plans: dict[str, Plan] = field(default_factory=dict)  # for each model that still lacks this cell

    def cell(self, model: str) -> Cell:
        return Cell(model=model, task=self.task, sampler=self.sampler.title, num_fewshot=self.shots, seed=self.seed)


def run_study(study: Study, folder: Path, *, confirm_run_unsafe_code: bool = False) -> StudyState:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SelectorError("Run compare as one process. For several GPUs, use vllm, or parallelize=True.")
    runner = _Runner(study, folder, confirm_run_unsafe_code)
    with _only_writer(folder):
        return runner.run()


class _Runner:
    def __init__(self, study: Study, folder: Path, confirm_run_unsafe_code: bool) -> None:
        """Checks every name and option, so that a slip costs seconds and not a night."""
        self.study, self.folder, self.confirm_run_unsafe_code = study, folder, confirm_run_unsafe_code
        self.models = study.labelled_models()
        self.scorer = (study.scorer or study.models[0]).completed(study)
        for sampler in study.samplers:
            _check_sampler(sampler)
        sources = [sampler.trained_on for sampler in study.samplers if sampler.trained_on]
        self.task_names = [*study.tasks, *sources]
        self.managers = {cache.digest({}): task_manager(self.task_names, study.include_path)}
        self.fingerprints: dict[str, str] = {}
        for model in (*self.models.values(), self.scorer):
            harness.check_backend(model)
        self.columns = _columns(study)
        self.cells = {label: [column.cell(label) for column in self.columns] for label in self.models}
        self.state = StudyState(
            **study.model_dump(include={"title", "baseline", "metrics", "average", "published"}),
            scorer=self.scorer.name if any(map(_needs_scorer, study.samplers)) else None,
            cells=[cell for cells in self.cells.values() for cell in cells],
        )

    def run(self) -> StudyState:
        # Reading it first also spares another program's file, or a newer format.
        before = read_state(self.folder).cells if (self.folder / STATE_FILE).exists() else []
        self.failures = FailureLog(self.folder, [model.model_args for model in (*self.models.values(), self.scorer)])
        for label, model in self.models.items():
            with self._failing(self.cells[label]):
                self.fingerprints[label] = harness.model_fingerprint(model)
        sharing = {task: self._models_by_metadata(task) for task in self.study.tasks}
        for place, column in enumerate(self.columns):
            _say(f"Selecting {place + 1}/{len(self.columns)}: {column.cell('').describe_shots()}")
            for metadata, labels in sharing[column.task]:
                with self._failing([self.cells[label][place] for label in labels]):
                    self._select(place, metadata, labels)
        write_state(self.folder, self.state)
        withdraw(self.folder)  # if this run fails or is stopped, the last one's report must not pass for its own
        if finished := self._count("done"):
            _say(f"{finished} of {len(self.state.cells)} cells are already finished.")
        done_before = {cell.describe() for cell in before if cell.status == "done"}
        if again := sum(cell.status == "pending" and cell.describe() in done_before for cell in self.state.cells):
            _say(
                f"{again} finished cells run again, since a setting, a task's code or icl-selectors has changed. "
                f"Their earlier results stay in {self.folder / CELLS_FOLDER}."
            )
        for label in self.models:
            with self._failing(self.cells[label]):
                self._evaluate(label)
            write_state(self.folder, self.state)
            hardware.free_memory()
        if failed := self._count("failed"):
            _say(
                f"{failed} of {len(self.state.cells)} cells failed: see {self.failures.path}. Run again to retry them."
            )
        return self.state

    def _models_by_metadata(self, task: str) -> list[tuple[dict[str, Any], list[str]]]:
        """Models share one selection, unless the task builds its docs from their arguments, as RULER does."""
        read = harness.arguments_read(self.managers[cache.digest({})], task) if self.fingerprints else None
        groups: dict[str, tuple[dict[str, Any], list[str]]] = {}
        for label in self.fingerprints:
            arguments = without_secrets(self.models[label].model_args)
            metadata = {key: value for key, value in arguments.items() if read is None or key in read}
            groups.setdefault(cache.digest(metadata), (metadata, []))[1].append(label)
        return list(groups.values())

    def _select(self, place: int, metadata: dict[str, Any], labels: list[str]) -> None:
        column, study = self.columns[place], self.study
        if (key := cache.digest(metadata)) not in self.managers:
            self.managers[key] = task_manager(self.task_names, study.include_path, metadata)
        sampler, manager = column.sampler, self.managers[key]
        plan = harness.select(manager, column.task, sampler, column.shots, column.seed, study.limit, self.scorer)
        # Two selectors can choose the same shots, yet each cell must record its own.
        shots = cache.digest(plan_fingerprint(plan), sampler.model_dump(exclude={"label", "skip"}))
        for label in labels:
            cell = self.cells[label][place]
            cell.folder = _folder_name(self.models[label], column, cache.digest(self.fingerprints[label], shots))
            if harness.is_whole(self.folder / CELLS_FOLDER / cell.folder):
                cell.status = "done"
            else:
                column.plans[label] = plan

    def _evaluate(self, label: str) -> None:
        model, loaded, cells = self.models[label], None, self.folder / CELLS_FOLDER
        for column, cell in zip(self.columns, self.cells[label], strict=True):
            if (plan := column.plans.pop(label, None)) is None:  # let go of it, since its tasks hold every prompt
                continue
            if loaded is None:
                _say(f"Loading {label}")
                loaded = harness.load_model(model)
            total = len(self.state.cells)
            _say(f"Cell {total - self._count('pending') + 1}/{total}: {cell.describe()}")
            with self._failing([cell]):
                repeats, unsafe = Repeats(cells, self.fingerprints[label]), self.confirm_run_unsafe_code
                harness.run_cell(plan, loaded, model, cells / cell.folder, repeats, confirm_run_unsafe_code=unsafe)
                cell.status = "done"
                if repeats.reused:
                    _say("Its prompts are those of a finished cell, so the model was not asked again.")
            write_state(self.folder, self.state)

    @contextmanager
    def _failing(self, cells: Sequence[Cell]) -> Iterator[None]:
        """An error inside fails these cells, and the study goes on."""
        try:
            yield
        except Exception as error:  # back ends and tasks share no error types
            message = self.failures.add(error)
            _say(f"Failed: {message}")
            for cell in cells:
                if cell.status == "pending":
                    cell.status, cell.error = "failed", message

    def _count(self, status: str) -> int:
        return sum(cell.status == status for cell in self.state.cells)


def _check_sampler(sampler: SamplerSpec) -> None:
    if sampler.name not in STOCK_SAMPLERS:
        selector = make_selector(sampler.name, **sampler.options)  # type: ignore[arg-type]
        if sampler.trained_on and "checkpoint" not in selector.options_type.model_fields:
            raise SelectorError(f"{sampler.name} learns nothing from a task, so it takes no trained_on.")


def _needs_scorer(sampler: SamplerSpec) -> bool:
    if str(sampler.options.get("rationales")).lower() == "true":
        return True
    if sampler.name in STOCK_SAMPLERS or sampler.options.keys() & {"scorer", "checkpoint"}:
        return False
    return bool(getattr(selector_class(sampler.name), "uses_scorer", False))  # which also gives it the option scorer


def _columns(study: Study) -> list[Column]:
    columns = []
    counts: list[int | None] = list(study.num_fewshot) if study.num_fewshot else [None]
    for task, shots in product(study.tasks, counts):
        if shots == 0:  # with no shots, every selector and seed gives the same prompts
            columns.append(Column(task, SamplerSpec(name=STOCK), 0, study.seeds[0]))
        else:
            samplers = [sampler for sampler in study.samplers if task not in sampler.skip]
            columns += [Column(task, sampler, shots, seed) for sampler, seed in product(samplers, study.seeds)]
    if not columns:
        raise SelectorError("Every selector skips every task, so the study has nothing to run.")
    return columns


def _folder_name(model: Model, column: Column, key: str) -> str:
    """Readable, though only `key` decides whether a cell is reused."""
    shots = "" if column.shots is None else f"{column.shots}shot"
    parts = [Path(str(model.name)).name, Path(column.task).name, column.sampler.name, shots, key[:16]]
    return "__".join(re.sub(r"[^\w.-]+", "_", part, flags=re.ASCII)[:40] for part in parts if part).lstrip(".-")


@contextmanager
def _only_writer(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / CELLS_FOLDER / ".lock")
    try:
        (folder / CELLS_FOLDER).mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise SelectorError(f"Another `icl-select compare` is running in {folder}.") from None
    except OSError as error:
        raise SelectorError(f"Cannot write to {folder} ({error.strerror}); choose another --output_path.") from None
    try:
        for unfinished in (folder / CELLS_FOLDER).glob(".*.tmp"):  # left by a run that was killed
            files.remove(unfinished)
        yield
    finally:
        lock.release()


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
