"""The harness's `simple_evaluate` and `evaluate`, with selection. A run with no selector passes straight through."""

import importlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from icl_selectors.core.backends import is_our_backend
from icl_selectors.core.garbage import rare_full_collections
from icl_selectors.core.pairs import model_arguments, split_list
from icl_selectors.errors import SelectorError, brief
from icl_selectors.harness.patching import compat, patches
from icl_selectors.harness.patching.hint import hint_at_speed
from icl_selectors.harness.protocols import LM

if TYPE_CHECKING:
    from icl_selectors.selectors.registry import Sampler

PLANNED = (
    "num_fewshot",
    "limit",
    "samples",
    "fewshot_random_seed",
    "random_seed",
    "numpy_random_seed",
    "torch_random_seed",
)


def simple_evaluate(
    *args: Any,
    fewshot_sampler: "Sampler | None" = None,
    fewshot_sampler_args: str | Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Any:
    """`lm_eval.simple_evaluate` with the two flags as arguments. Needs no import hook.

    `fewshot_sampler` may also be a class or an instance. An instance is copied for each task, and keeps its seed
    unless that is 0.
    """
    asked = fewshot_sampler is not None or bool(fewshot_sampler_args)
    patches.apply_all(required=asked)
    if compat.surprises:
        from lm_eval import evaluator

        return patches.stock.get("simple_evaluate", evaluator.simple_evaluate)(*args, **kwargs)
    from lm_eval.tasks import TaskManager

    from icl_selectors.harness.patching.yaml_form import mentions_selector
    from icl_selectors.harness.tasks.cached_index import cached_index

    given = _named("simple_evaluate", args, kwargs)
    _import_plugins(given.get("plugins"))
    if given["tasks"] and given["task_manager"] is None:
        metadata = model_arguments(given["model_args"]) | (given["metadata"] or {})
        with cached_index() if asked or is_our_backend(given["model"]) else nullcontext():
            given["task_manager"] = TaskManager(metadata=metadata)
    if not given["tasks"] or not (asked or mentions_selector(given["tasks"], given["task_manager"])):
        return patches.stock["simple_evaluate"](**given)

    from icl_selectors.harness.models.writer import EvaluatedModel
    from icl_selectors.harness.run.plan import plan_run

    scorer = EvaluatedModel(given["model"], given["model_args"], given["device"], given["batch_size"]).prompted(given)
    with scorer.selecting_beside():
        plan = plan_run(
            tasks=given["tasks"] if isinstance(given["tasks"], list) else [given["tasks"]],
            task_manager=given["task_manager"],
            fewshot_sampler=fewshot_sampler,
            fewshot_sampler_args=fewshot_sampler_args,
            scorer=scorer,
            backends=[given["model"]],
            **{name: given[name] for name in PLANNED},
        )
    return plan.evaluate(**given)


def _import_plugins(plugins: str | Sequence[str] | None) -> None:
    """Where lm-eval has `--plugins`, it imports them only after we have loaded the tasks, which may need them."""
    for name in split_list(plugins) if isinstance(plugins, str) else plugins or ():
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise SelectorError(f"The plugin {name!r} does not import ({brief(error)}).") from error


def evaluate(*args: Any, **kwargs: Any) -> Any:
    if compat.surprises:
        return patches.stock["evaluate"](*args, **kwargs)
    from lm_eval.api.model import CachingLM

    from icl_selectors.harness.patching.yaml_form import named_sampler

    given = _named("evaluate", args, kwargs)
    lm = given["lm"].lm if isinstance(given["lm"], CachingLM) else given["lm"]
    tasks = compat.flat_tasks(given["task_dict"])
    named = [sampler for task in tasks.values() if (sampler := named_sampler(task))]
    if named or compat.PLAN_KEY in given["task_dict"]:
        results = _evaluate_with_shots(given, lm, named[0].seed if named else None)
    else:
        results = patches.stock["evaluate"](**given)
    hint_at_speed(lm, tasks.values())
    return results


@rare_full_collections()
def _evaluate_with_shots(given: dict[str, Any], lm: LM, seed: int | None) -> Any:
    from icl_selectors.harness.models import server
    from icl_selectors.harness.models.chat_only import refuse_scored_tasks
    from icl_selectors.harness.models.writer import EvaluatedModel
    from icl_selectors.harness.run.binding import Binding
    from icl_selectors.harness.run.plan import Plan, in_order
    from icl_selectors.harness.run.selecting import RunSettings, select_for
    from icl_selectors.harness.run.what_ran import write_records

    given["samples"] = in_order(given["samples"])
    if (plan := given["task_dict"].get(compat.PLAN_KEY)) is None:  # the caller loaded the tasks and the model
        tasks, scorer = compat.flat_tasks(given["task_dict"]), EvaluatedModel(lm).prompted(given)
        refuse_scored_tasks([lm], tasks)
        request = RunSettings(None, {}, scorer, None, given["limit"], given["samples"], seed)
        with scorer.selecting_beside():
            plan = Plan(given["task_dict"], *select_for({"tasks": tasks}, request))
    server.adopt_length_limit(lm, plan.model_args)
    settings = {
        "system_instruction": given["system_instruction"],
        "apply_chat_template": bool(given["apply_chat_template"]),
        "fewshot_as_multiturn": given["fewshot_as_multiturn"],
        "chat_template": lm.apply_chat_template if given["apply_chat_template"] else None,
    }
    bindings = {name: Binding(selection, lm, settings) for name, selection in plan.selected.items()}
    with server.explaining_failures(lm), ExitStack() as stack:
        for part in [*bindings.values(), *plan.stock.values()]:
            stack.enter_context(part.bound())
        # The record compares the model's answers with the shots' vote, so it needs the samples.
        results = patches.stock["evaluate"](**given | {"log_samples": given["log_samples"] or bool(bindings)})
    if results is not None:
        samples = (results.get("samples") if given["log_samples"] else results.pop("samples", None)) or {}
        records = {name: binding.record(samples.get(name, [])) for name, binding in bindings.items()}
        write_records(results, records | {name: kept.record for name, kept in plan.stock.items()})
    return results


def _named(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(patches.stock[function]).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)
