"""A run's tasks with their shots ranked, made before the LLM takes the GPU."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.utils import set_torch_seed

from icl_selectors.core.pairs import model_arguments, parse_options
from icl_selectors.core.sampler_file import names_a_file
from icl_selectors.core.scorer import Scorer
from icl_selectors.core.secrets import scrub, without_secrets
from icl_selectors.errors import SelectorError
from icl_selectors.harness.models.chat_only import refuse_scored_tasks
from icl_selectors.harness.patching import compat, patches
from icl_selectors.harness.patching.environment import listing_packages_without_pip
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run.selecting import RunSettings, Samples, Visitor, select_for
from icl_selectors.harness.run.stock_task import StockTask
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.selection.typed import check_shots
from icl_selectors.selectors.checking import check_sampler
from icl_selectors.selectors.registry import Sampler


@dataclass
class Plan:
    loaded: dict[str, Any]
    selected: dict[str, TaskSelection] = field(default_factory=dict)
    stock: dict[str, StockTask] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)  # those of `simple_evaluate` that the plan was made for
    model_args: dict[str, Any] = field(default_factory=dict)  # of the model that it is being evaluated on
    flags: dict[str, Any] = field(default_factory=dict)  # ours, for the results' config

    def evaluate(self, **arguments: Any) -> Any:
        """The harness's `simple_evaluate` on the tasks that are already loaded."""
        self.model_args = without_secrets(model_arguments(arguments.get("model_args")))
        manager = copy.copy(self.arguments["task_manager"])
        manager.load = lambda _tasks: {**self.loaded, compat.PLAN_KEY: self}
        with listing_packages_without_pip():
            results = patches.stock["simple_evaluate"](**{**arguments, **self.arguments, "task_manager": manager})
        if results is not None:
            scrub(results)
            results["config"] |= self.flags
        return results


def plan_run(
    *,
    tasks: Sequence[Any],
    task_manager: TaskManager,
    fewshot_sampler: Sampler | None = None,
    fewshot_sampler_args: str | Mapping[str, Any] | None = None,
    scorer: Scorer | None = None,
    backends: Sequence[object] = (),
    num_fewshot: int | None = None,
    limit: float | None = None,
    samples: Samples | None = None,
    fewshot_random_seed: int | None = DEFAULT_OTHER_SEED,
    random_seed: int | None = DEFAULT_RANDOM_SEED,
    numpy_random_seed: int | None = DEFAULT_OTHER_SEED,
    torch_random_seed: int | None = DEFAULT_OTHER_SEED,
    dry_run: Visitor | None = None,
) -> Plan:
    """Load the tasks and rank their shots. The arguments are those of `simple_evaluate`."""
    patches.apply_all()
    options = parse_options(fewshot_sampler_args)
    check_sampler(fewshot_sampler, options)
    check_shots(num_fewshot or 0)
    if limit is not None and samples is not None:
        raise SelectorError("Pass --limit or --samples, not both.")
    seeds = {"random_seed": random_seed, "numpy_random_seed": numpy_random_seed, "torch_random_seed": torch_random_seed}
    loaded = load_tasks(task_manager, tasks, **seeds)
    refuse_scored_tasks(backends, loaded["tasks"])
    samples = in_order(samples)
    request = RunSettings(fewshot_sampler, options, scorer, num_fewshot, limit, samples, fewshot_random_seed, dry_run)
    plan = Plan(loaded, *select_for(loaded, request, task_manager))
    records = [one.record for one in plan.selected.values()] + [one.record for one in plan.stock.values()]
    if fewshot_sampler is not None and records:
        named = str(fewshot_sampler) if names_a_file(fewshot_sampler) else records[0].selector
        plan.flags = {"fewshot_sampler": named, "fewshot_sampler_args": options}
    plan.arguments = seeds | {"tasks": list(tasks), "task_manager": task_manager, "num_fewshot": num_fewshot}
    plan.arguments |= {"limit": limit, "samples": samples, "fewshot_random_seed": fewshot_random_seed}
    return plan


def load_tasks(
    task_manager: TaskManager,
    tasks: Sequence[Any],
    random_seed: int | None = DEFAULT_RANDOM_SEED,
    numpy_random_seed: int | None = DEFAULT_OTHER_SEED,
    torch_random_seed: int | None = DEFAULT_OTHER_SEED,
) -> dict[str, Any]:
    """Seeded as the harness would have by now, since a task's `process_docs` may shuffle."""
    setters: tuple[Callable[[int], object], ...] = (random.seed, np.random.seed, set_torch_seed)
    for set_seed, seed in zip(setters, (random_seed, numpy_random_seed, torch_random_seed), strict=True):
        if seed is not None:
            set_seed(seed)
    return dict(task_manager.load(list(tasks)))


def in_order(samples: Samples | None) -> Samples | None:
    """The harness evaluates samples in the split's order but labels them in the given one, so the two must agree."""
    return None if samples is None else {name: sorted(set(positions)) for name, positions in samples.items()}
