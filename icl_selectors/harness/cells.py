"""The steps of a study that need lm-eval: selecting for a cell, loading a model, and saving a cell's output."""

import copy
import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lm_eval import evaluator
from lm_eval.api.registry import get_model, model_registry
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from torch.utils import collect_env

from icl_selectors import cache, hardware
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.harness import compat, patches
from icl_selectors.harness.model_identity import HF_NAMES, model_identity
from icl_selectors.harness.plan import Plan, plan_run
from icl_selectors.harness.scorer import LMScorer
from icl_selectors.harness.secrets import without_secrets
from icl_selectors.report.labels import STOCK
from icl_selectors.studies.spec import Model, Sampler
from icl_selectors.studies.trust import is_task_file

# lm-eval would run `pip list` anew for every cell, which takes longer than a small cell does.
_environment_info = functools.cache(collect_env.get_pretty_env_info)
# Outside a repository, git prints "fatal" at each call, which reads like a failed cell.
_git_commit = functools.cache(evaluator.get_git_commit_hash)


def task_manager_for(tasks: Sequence[str], include_path: str | None) -> Any:
    """A manager that knows all of `tasks`."""
    patches.apply_all()
    if include_path and not Path(include_path).is_dir():
        raise SelectorError(f"The include_path {include_path} is not a folder.")
    # Indexing lm-eval's own 14,000 task files takes seconds, so do it only where one may be meant.
    manager = TaskManager(include_path=[patches.TASK_CONFIGS, *filter(None, [include_path])], include_defaults=False)
    own = set(manager.all_subtasks) | (set() if include_path else set(manager.all_groups))
    if not own.issuperset(tasks):
        manager = TaskManager(include_path=include_path)
    for task in tasks:
        if task not in manager.all_tasks and not (is_task_file(task) and Path(task).is_file()):
            raise unknown("task", task, manager.all_tasks)
    return manager


def check_backend(model: Model) -> None:
    if model.backend not in model_registry:
        raise unknown("back end", model.backend, model_registry)


def select(
    manager: Any, task: str, sampler: Sampler, shots: int | None, seed: int, limit: float | None, scorer_model: Model
) -> Plan:
    scorer = LMScorer(scorer_model.backend, scorer_model.model_args, _device(scorer_model), scorer_model.batch_size)
    options = dict(sampler.options)
    if sampler.trained_on:
        from icl_selectors.harness.fitting import fit_on_task

        options["checkpoint"] = str(
            fit_on_task(
                task=sampler.trained_on,
                sampler=sampler.name,
                options=dict(sampler.options),
                seed=seed,
                scorer=scorer,
                task_manager=manager,
            )
        )
    return plan_run(
        tasks=[task],
        task_manager=manager,
        fewshot_sampler=None if sampler.name == STOCK else sampler.name,
        fewshot_sampler_args=options,
        num_fewshot=shots,
        limit=int(limit) if limit and limit >= 1 else limit,
        fewshot_random_seed=seed,
        scorer=scorer,
    )


def model_fingerprint(model: Model) -> str:
    """Changes with any setting of the model, its weights, or the code that runs it. Loads no model."""
    settings = model.model_dump(exclude={"label", "name"}) | {"model_args": without_secrets(model.model_args)}
    versions = [version(package) for package in ("lm_eval", "icl-selectors")]
    return cache.digest(settings, model_identity(model.backend, model.model_args), versions)


def load_model(model: Model) -> Any:
    flags = {"device": _device(model), "batch_size": model.batch_size}
    given = {name: value for name, value in flags.items() if value is not None}
    return get_model(model.backend).create_from_arg_obj(model.model_args | given)


def _device(model: Model) -> str | None:
    """Given no device, lm-eval's Hugging Face classes take CUDA even where there is none."""
    if model.device or model.backend not in HF_NAMES or "device" in model.model_args:
        return model.device
    return str(hardware.pick_device())


def run_cell(plan: Plan, lm: Any, model: Model, folder: Path, *, confirm_run_unsafe_code: bool) -> None:
    """Evaluates, and leaves in `folder` what `lm_eval --log_samples` would. It appears whole or not at all."""
    tracker = EvaluationTracker()
    with (
        _own_generation_settings(plan),
        compat.replaced(collect_env, "get_pretty_env_info", _environment_info),
        compat.replaced(evaluator, "get_git_commit_hash", _git_commit),
    ):
        results = plan.evaluate(
            model=lm,
            model_args=without_secrets(model.model_args),
            device=_device(model),
            batch_size=model.batch_size,
            apply_chat_template=bool(model.apply_chat_template),
            system_instruction=model.system_instruction,
            gen_kwargs=copy.deepcopy(model.gen_kwargs) or None,
            confirm_run_unsafe_code=confirm_run_unsafe_code,
            evaluation_tracker=tracker,
        )
    # Given a loaded model, lm-eval would record its class in place of the back end's name.
    results["config"]["model"] = tracker.general_config_tracker.model_source = model.backend
    samples = results.pop("samples")
    cache.remove(folder)
    with cache.staged(folder) as unfinished:
        tracker.output_path = str(unfinished / "results.json")
        tracker.save_results_aggregated(results=results, samples=samples)
        for task, lines in samples.items():
            tracker.save_results_samples(task_name=task, samples=lines)
        if not is_whole(unfinished):  # the tracker only logs its errors
            raise SelectorError(f"Could not save the results in {folder.parent}. Is the disk full?")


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
def _own_generation_settings(plan: Plan) -> Iterator[None]:
    """lm-eval writes gen_kwargs into the tasks, where the next model would find them."""
    before = {task: copy.deepcopy(task.config.generation_kwargs) for task in plan.loaded["tasks"].values()}
    try:
        yield
    finally:
        for task, settings in before.items():
            task.config.generation_kwargs = settings
