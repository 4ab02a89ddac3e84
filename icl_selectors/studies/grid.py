"""The cells of a study as plain data, which another process can be handed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from icl_selectors.core.record import STOCK, STOCK_SAMPLERS
from icl_selectors.core.study_state import Cell, StudyState
from icl_selectors.errors import SelectorError
from icl_selectors.harness.holdout.standing_in import HeldOutDocs
from icl_selectors.harness.run import cells as harness
from icl_selectors.selectors.registry import make_selector, selector_class
from icl_selectors.studies.spec import Model, SamplerSpec, Study


@dataclass(frozen=True)
class Column:
    """One choice of docs and shots, which all of its models see."""

    task: str
    sampler: SamplerSpec
    shots: int | None
    seed: int
    models: tuple[str, ...]  # their labels
    limit: float | None = None
    held_out: HeldOutDocs | None = None  # in place of the task's docs; `task` is then only a name to show

    def cell(self, model: str) -> Cell:
        return Cell(model=model, task=self.task, sampler=self.sampler.title, num_fewshot=self.shots, seed=self.seed)


Place = tuple[str, int]  # of a cell: its model's label, and its column's number


@dataclass(frozen=True)
class Grid:
    """The models' arguments may hold API keys."""

    models: dict[str, Model]  # complete, by label
    scorer: Model
    columns: Sequence[Column]
    task_names: Sequence[str]  # with those that a selector is trained on
    include_path: str | None
    heading: StudyState  # what the report is to show; it has no cells
    confirm_run_unsafe_code: bool = False

    def cells(self) -> dict[Place, Cell]:
        """New ones, model by model."""
        return {
            (label, number): column.cell(label)
            for label in self.models
            for number, column in enumerate(self.columns)
            if label in column.models
        }


def plan_grid(study: Study, *, confirm_run_unsafe_code: bool = False) -> Grid:
    """Checks the selectors and back ends, so that a slip costs seconds and not a night. Reads no task."""
    models, scorer = study.labelled_models(), (study.scorer or study.models[0]).completed(study)
    samplers = study.completed_samplers()
    for sampler in samplers:
        _check_sampler(sampler)
    for model in (*models.values(), scorer):
        harness.check_backend(model)
    heading = StudyState(
        **study.model_dump(include={"title", "baseline", "metrics", "average", "published"}),
        scorer=scorer.name if any(map(needs_scorer, samplers)) else None,
    )
    columns = _columns(study, samplers, tuple(models))
    task_names = [*study.tasks, *(sampler.trained_on for sampler in samplers if sampler.trained_on)]
    return Grid(models, scorer, columns, task_names, study.include_path, heading, confirm_run_unsafe_code)


def _check_sampler(sampler: SamplerSpec) -> None:
    if sampler.name not in STOCK_SAMPLERS:
        selector = make_selector(sampler.name, **sampler.options)  # type: ignore[arg-type]
        if sampler.trained_on and "checkpoint" not in selector.options_type.model_fields:
            raise SelectorError(f"{sampler.name} learns nothing from a task, so it takes no trained_on.")


def needs_scorer(sampler: SamplerSpec) -> bool:
    if str(sampler.options.get("rationales")).lower() == "true":
        return True
    if sampler.name in STOCK_SAMPLERS or sampler.options.keys() & {"scorer", "checkpoint"}:
        return False
    return bool(getattr(selector_class(sampler.name), "uses_scorer", False))  # which also gives it the option scorer


def _columns(study: Study, samplers: Sequence[SamplerSpec], models: tuple[str, ...]) -> list[Column]:
    columns = []
    counts: list[int | None] = list(study.num_fewshot) if study.num_fewshot else [None]
    for task, shots in product(study.tasks, counts):
        ways = [(sampler, seed) for sampler, seed in product(samplers, study.seeds) if task not in sampler.skip]
        if shots == 0:  # with no shots, every selector and seed gives the same prompts
            ways = [(SamplerSpec(name=STOCK), study.seeds[0])]
        columns += [Column(task, sampler, shots, seed, models, study.limit) for sampler, seed in ways]
    if not columns:
        raise SelectorError("Every selector skips every task, so the study has nothing to run.")
    return columns
