"""The cells of a study as plain data, which another process can be handed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from icl_selectors.errors import SelectorError, log, unknown
from icl_selectors.harness.models.scorer import LMScorer
from icl_selectors.harness.patching import compat, patches
from icl_selectors.results.record import STOCK
from icl_selectors.results.study_state import Cell, StudyState
from icl_selectors.selectors.registry import make_selector, selector_class
from icl_selectors.studies.held_out import HeldOutDocs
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
    share: float | None = None  # of the docs within the limit, in a round of --stop_early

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
    metadata: dict[str, Any]
    heading: StudyState  # what the report is to show. Its cells are those that stopped in earlier rounds.
    confirm_run_unsafe_code: bool
    ask: str  # the study's option, which also holds where there are no shots
    text_only: bool  # some model of the study gives no log-likelihoods, so none is asked for them

    def cells(self) -> dict[Place, Cell]:
        """New ones, model by model."""
        return {
            (label, number): column.cell(label)
            for label in self.models
            for number, column in enumerate(self.columns)
            if label in column.models
        }

    def every_model(self) -> list[Model]:
        """With the scorer."""
        return [*self.models.values(), self.scorer]

    def with_settings(self, changes: Sequence[dict[str, Any]]) -> "Grid":
        """A copy in which each of `every_model` has its changes."""
        *models, scorer = (one.model_copy(update=own) for one, own in zip(self.every_model(), changes, strict=True))
        return replace(self, models=dict(zip(self.models, models, strict=True)), scorer=scorer)


def plan_grid(study: Study, confirm_run_unsafe_code: bool) -> Grid:
    """Checks the selectors and back ends, so that a slip costs seconds and not a night. Reads no task."""
    models = study.labelled_models()
    scorer, *others = study.scorer.expanded(study) if study.scorer else [next(iter(models.values()))]
    if others:
        raise SelectorError(f"A study has one scorer, but the name given stands for {1 + len(others)} models.")
    samplers = study.completed_samplers()
    for sampler in samplers:
        selector = make_selector(sampler.name, **sampler.options)  # type: ignore[arg-type]
        if sampler.trained_on and "checkpoint" not in selector.options_type.model_fields:
            raise SelectorError(f"{sampler.name} learns nothing from a task, so it takes no trained_on.")
        if writes_rationales(sampler) and len(models) > 1 and not study.scorer:
            _one_writer_for_all(sampler, next(iter(models)))
    patches.apply_all()  # which registers our back ends, where the import hook has not
    for model in (*models.values(), scorer):
        if model.backend not in compat.model_registry():
            raise unknown("back end", model.backend, compat.model_registry())
    scorer_name = "@".join(map(str, filter(None, [scorer.name, scorer.model_args.get("revision")])))
    heading = StudyState(
        **study.model_dump(include={"title", "baseline", "metrics", "average", "published"}),
        scorer=scorer_name if any(map(needs_scorer, samplers)) else None,
    )
    return Grid(
        models=models,
        scorer=scorer,
        columns=_columns(study, samplers, tuple(models)),
        task_names=[*study.tasks, *(sampler.trained_on for sampler in samplers if sampler.trained_on)],
        include_path=study.include_path,
        metadata=study.metadata,
        heading=heading,
        confirm_run_unsafe_code=confirm_run_unsafe_code,
        ask=str(study.options.get("ask", "auto")),
        text_only=any(LMScorer(one.backend, one.model_args).is_text_only() for one in models.values()),
    )


def _one_writer_for_all(sampler: SamplerSpec, first: str) -> None:
    """Outside a study, rationales=true is the evaluated model. Here that would give each model other shots."""
    remedy = "Name the writer with --scorer, or run a study for each model to have it write its own."
    if sampler.options.get("writer") is not None:
        raise SelectorError(f"{sampler.title}: all models of a study get the same shots, so one must write. {remedy}")
    log.warning(f"{sampler.title}: {first} writes the rationales for all of the study's models. {remedy}")


def writes_rationales(sampler: SamplerSpec) -> bool:
    """Whether the study's scorer does."""
    return str(sampler.options.get("rationales")).lower() == "true"


def needs_scorer(sampler: SamplerSpec) -> bool:
    if writes_rationales(sampler):
        return True
    if sampler.options.keys() & {"scorer", "checkpoint"}:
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
