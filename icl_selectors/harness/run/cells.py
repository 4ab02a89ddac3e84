"""The steps of a study that need lm-eval: selecting for a cell, loading a model, and saving a cell's output."""

import copy
import functools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from lm_eval import evaluator
from lm_eval.api.registry import model_registry
from lm_eval.loggers import EvaluationTracker
from torch.utils import collect_env

from icl_selectors import cache
from icl_selectors.core import files, hardware
from icl_selectors.core.backends import HF_NAMES
from icl_selectors.core.record import STOCK
from icl_selectors.core.secrets import without_secrets
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.harness.models.model_identity import model_identity
from icl_selectors.harness.models.scorer import LMScorer
from icl_selectors.harness.models.writer import EvaluatedModel
from icl_selectors.harness.patching import compat, patches
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import fresh_start
from icl_selectors.harness.run.fresh_start import LoadedModel
from icl_selectors.harness.run.plan import Plan, load_tasks, plan_run
from icl_selectors.harness.run.prompt_tokens import prompt_tokens
from icl_selectors.harness.run.repeats import Repeats
from icl_selectors.harness.run.selecting import Visitor

# lm-eval would run `pip list` anew for every cell, which takes longer than a small cell does.
_environment_info = functools.cache(collect_env.get_pretty_env_info)
# Outside a repository, git prints "fatal" at each call, which reads like a failed cell.
_git_commit = functools.cache(evaluator.get_git_commit_hash)


class Model(Protocol):
    """A study's model, with all its settings."""

    backend: str | None
    model_args: dict[str, Any]
    device: str | None
    batch_size: int | str | None
    apply_chat_template: bool | None
    fewshot_as_multiturn: bool | None
    system_instruction: str | None
    gen_kwargs: dict[str, Any]

    def model_dump(self, *, exclude: set[str]) -> dict[str, Any]: ...


class StudySampler(Protocol):
    name: str
    options: dict[str, Any]
    trained_on: str | None


class StudyColumn(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def sampler(self) -> StudySampler: ...
    @property
    def shots(self) -> int | None: ...
    @property
    def seed(self) -> int: ...
    @property
    def limit(self) -> float | None: ...
    @property
    def held_out(self) -> object: ...


def check_backend(model: Model) -> None:
    patches.apply_all()  # which registers ours, where the import hook has not
    if model.backend not in model_registry:
        raise unknown("back end", model.backend, model_registry)


def arguments_read(manager: TaskManager, task: str) -> set[str] | None:
    """The names of the model's arguments that this task's docs depend on, or None for all."""
    try:
        return fresh_start.arguments_read(load_tasks(manager, [task])["tasks"])
    except Exception:  # RULER's tasks, for one, do not load without a model's name. Selecting reports any other fault.
        return None


def scorer_for(model: Model) -> LMScorer:
    scorer = EvaluatedModel(model.backend, model.model_args, device_of(model), model.batch_size)
    return scorer.prompted(model.model_dump(exclude=set()))


def select(manager: TaskManager, column: StudyColumn, scorer_model: Model, models: Sequence[Model]) -> Plan:
    """`models` are those that will see these shots."""
    sampler, scorer = column.sampler, scorer_for(scorer_model)
    options, training_seconds = dict(sampler.options), 0.0
    with scorer.selecting_beside():
        if sampler.trained_on:
            from icl_selectors.harness.run.fitting import fit_on_task
            from icl_selectors.training.checkpoint import Checkpoint

            fresh_start.reset_task_generators()
            folder = fit_on_task(
                task=sampler.trained_on,
                sampler=sampler.name,
                options=dict(sampler.options),
                seed=column.seed,
                scorer=scorer,
                task_manager=manager,
            )
            options["checkpoint"], training_seconds = str(folder), Checkpoint.open(folder).manifest.seconds
        plan = plan_column(manager, column, options, scorer, models)
    for selection in plan.selected.values():  # to the run, a checkpoint is free, but the study paid for this one
        selection.record.cold_seconds += training_seconds / len(plan.selected)
    return plan


def plan_column(
    manager: TaskManager,
    column: StudyColumn,
    options: dict[str, Any],
    scorer: LMScorer,
    models: Sequence[Model],
    dry_run: Visitor | None = None,
) -> Plan:
    name, limit = column.sampler.name, column.limit
    fresh_start.reset_task_generators()
    plan = plan_run(
        tasks=[column.task],
        task_manager=manager,
        # In `compare`, `default` is a run with no flag. In `tune` it is what best.yaml would make of it.
        fewshot_sampler=None if name == STOCK and not column.held_out else name,
        fewshot_sampler_args=options,
        num_fewshot=column.shots,
        limit=int(limit) if limit and limit >= 1 else limit,
        fewshot_random_seed=column.seed,
        scorer=scorer,
        backends=[model.backend for model in models],
        dry_run=dry_run,
    )
    if column.held_out:  # lm-eval would take minutes over the error of an F1, which tuning does not read
        plan.arguments["bootstrap_iters"] = 0
    return plan


def docs_of(plan: Plan) -> dict[str, int]:
    """How many docs of each task are scored."""
    limit, docs = plan.arguments["limit"], {}
    for name, task in plan.loaded["tasks"].items():
        whole = len(getattr(task, "task_docs", None) or task.eval_docs)  # `eval_docs` may draw random numbers
        docs[name] = whole if limit is None else min(whole, math.ceil(limit * whole if limit < 1 else limit))
    return docs


def size(plan: Plan) -> int:
    """The questions in all its prompts, shots among them. A model's time is about in proportion."""
    asked, tasks = plan.arguments["num_fewshot"], plan.loaded["tasks"]
    shots = {name: task.get_config("num_fewshot") if asked is None else asked for name, task in tasks.items()}
    return sum(docs * (1 + (shots[name] or 0)) for name, docs in docs_of(plan).items())


def model_fingerprint(model: Model) -> str:
    """Changes with any setting of the model, its weights, or the code that runs it. Loads no model."""
    settings = model.model_dump(exclude={"label", "name"}) | {"model_args": without_secrets(model.model_args)}
    versions = [version(package) for package in ("lm_eval", "icl-selectors")]
    return cache.digest(settings, model_identity(model.backend, model.model_args), versions)


def load_model(model: Model) -> LoadedModel:
    flags = {"device": device_of(model), "batch_size": model.batch_size}
    given = {name: value for name, value in flags.items() if value is not None}
    return LoadedModel(str(model.backend), model.model_args | given)


def device_of(model: Model) -> str | None:
    """Given no device, lm-eval's Hugging Face classes take CUDA even where there is none."""
    if model.device or model.backend not in HF_NAMES or "device" in model.model_args:
        return model.device
    return str(hardware.pick_device())


def prompt_settings(model: Model) -> dict[str, Any]:
    return {
        "apply_chat_template": bool(model.apply_chat_template),
        "fewshot_as_multiturn": bool(model.apply_chat_template) and model.fewshot_as_multiturn is not False,
        "system_instruction": model.system_instruction,
        "gen_kwargs": copy.deepcopy(model.gen_kwargs) or None,
    }


def run_cell(
    plan: Plan, loaded: LoadedModel, model: Model, folder: Path, repeats: Repeats, *, confirm_run_unsafe_code: bool
) -> None:
    """Evaluates, and leaves in `folder` what `lm_eval --log_samples` would. It appears whole or not at all."""
    tracker, model_args = EvaluationTracker(), without_secrets(model.model_args)
    files.remove(folder)
    with (
        own_generation_settings(plan),
        compat.replaced(collect_env, "get_pretty_env_info", _environment_info),
        compat.replaced(evaluator, "get_git_commit_hash", _git_commit),
        loaded.standing_in(),
        repeats.answering_for(loaded.lm),
    ):
        results = _evaluate(
            plan,
            model=model.backend,
            model_args=model_args,
            device=device_of(model),
            batch_size=model.batch_size,
            confirm_run_unsafe_code=confirm_run_unsafe_code,
            evaluation_tracker=tracker,
            **prompt_settings(model),
        )
    for config in results["configs"].values():  # the tasks were given only the arguments that they read
        config["metadata"] = (config.get("metadata") or {}) | model_args
    samples = results.pop("samples")
    with suppress(Exception):  # a server that fails to count must not cost the cell its scores
        results["prompt_tokens"] = {
            task: prompt_tokens(((line["doc_id"], one) for line in lines for one in line["arguments"]), loaded.lm)
            for task, lines in samples.items()
        }
    with files.staged(folder) as unfinished:
        tracker.output_path = str(unfinished / "results.json")
        tracker.save_results_aggregated(results=results, samples=samples)
        for task, lines in samples.items():
            tracker.save_results_samples(task_name=task, samples=lines)
        if not is_whole(unfinished):  # the tracker only logs its errors
            raise SelectorError(f"Could not save the results in {folder.parent}. Is the disk full?")
        repeats.save(unfinished)


def _evaluate(plan: Plan, **arguments: Any) -> Any:
    if plan.selected or plan.stock:
        return plan.evaluate(**arguments)
    # With no selector, lm-eval loads its tasks after the model, and their shuffles go on from there.
    fresh_start.reset_task_generators()
    return evaluator.simple_evaluate(**arguments, **plan.arguments)


def is_whole(folder: Path) -> bool:
    """Whether a cell has its results, and a line for each doc and filter of each task."""
    try:
        (path,) = folder.glob("results_*.json")
        results = json.loads(path.read_bytes())
        for task, counts in results["n-samples"].items():
            filters = {key.partition(",")[2] for key in results["results"][task] if "," in key}
            with (folder / f"samples_{task}_{path.stem.removeprefix('results_')}.jsonl").open("rb") as lines:
                if sum(line.endswith(b"\n") for line in lines) < counts["effective"] * len(filters):
                    return False
    except (OSError, ValueError, KeyError):
        return False
    return True


@contextmanager
def own_generation_settings(plan: Plan) -> Iterator[None]:
    """lm-eval writes gen_kwargs into the tasks, where the next model would find them."""
    before = {task: copy.deepcopy(task.config.generation_kwargs) for task in plan.loaded["tasks"].values()}
    try:
        yield
    finally:
        for task, settings in before.items():
            task.config.generation_kwargs = settings
