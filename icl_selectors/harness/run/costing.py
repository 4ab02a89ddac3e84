"""What a study's cell would cost. It loads no weights, and trains nothing."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from icl_selectors import cache
from icl_selectors.harness.models.weightless import PromptsWritten, WeightlessLM
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import cells, fresh_start
from icl_selectors.harness.run.fitting import attach_for_training
from icl_selectors.harness.run.plan import Plan
from icl_selectors.harness.run.prompt_tokens import prompt_tokens
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.selection.assembly import Assembly
from icl_selectors.selection.exclusions import Exclusions, fields_named
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.protocols import Cost, ShotSource
from icl_selectors.selectors.bm25 import BM25Selector
from icl_selectors.selectors.random import RandomSelector
from icl_selectors.selectors.trained import TrainedSelector

_SAMPLED, _FEWEST_SAMPLED = 200, 20  # docs of a cell, and of each of its tasks
_FREE = ("random", "bm25")  # these need no model, so a dry run may as well select


@dataclass
class Foreseen:
    """`costs` are by piece of work, since cells share some. Unless `is_exact`, the plan lacks some shots."""

    plan: Plan = field(init=False)
    costs: dict[str, Cost] = field(default_factory=dict)
    is_exact: bool = True
    lacks_rationales: bool = False


def foresee(
    manager: TaskManager, column: cells.StudyColumn, scorer_model: cells.Model, models: Sequence[cells.Model]
) -> Foreseen:
    sampler, scorer, found = column.sampler, cells.scorer_for(scorer_model), Foreseen()
    options = dict(sampler.options)
    found.lacks_rationales = str(options.pop("rationales", False)).lower() not in ("false", "none")
    is_untrained = False

    def in_place_of_selecting(selection: TaskSelection, positions: Sequence[int], shots: int) -> None:
        pool = selection.source.selector.pool
        costs = selection.source.uncached_cost(selection.rows.queries, positions, shots)
        is_free = selection.record.selector in _FREE and not any(map(any, costs.values()))
        if is_untrained:  # and it will not be trained on this task
            costs = {
                cache.digest(selection.name, sampler.trained_on, options, column.seed): Cost(len(pool) + len(positions))
            }
        if found.lacks_rationales:
            costs[cache.digest(sampler.options["rationales"], pool.digest)] = Cost(lm_calls=len(pool))
        found.costs |= costs
        if (is_free or not costs) and not found.lacks_rationales:
            selection.select(positions, shots)
        else:
            found.is_exact, selection.record.shots_requested = False, shots

    with scorer.selecting_beside():
        if sampler.trained_on:
            fresh_start.reset_task_generators()
            source = attach_for_training(sampler.trained_on, sampler.name, options, column.seed, scorer, manager)
            selector = cast(TrainedSelector, source.only_fit())
            if is_untrained := not selector.is_trained:
                found.costs |= source.cost_of_fit()
            else:
                options["checkpoint"] = str(selector.trained().folder)
        found.plan = cells.plan_column(manager, column, options, scorer, models, in_place_of_selecting)
    return found


def _rank_with_stand_ins(plan: Plan, samples: Mapping[str, Sequence[int]]) -> None:
    """Gives the sampled docs that lack their shots others of about the same length."""
    stand_ins: dict[ShotSource, Pipeline] = {}
    for name, selection in plan.selected.items():
        if not selection.ranked:
            source, queries = selection.source, [selection.rows.queries[position] for position in samples[name]]
            stand_ins[source] = stand_ins.get(source) or _stand_in(source.selector)
            ranked = stand_ins[source].select(queries, selection.record.shots_requested)
            selection.ranked = dict(zip(samples[name], ranked, strict=True))


def _stand_in(selector: Any) -> Pipeline:
    """A pool may mix short and long rows. A selector that reads the doc takes those of its kind, as BM25 does."""
    kind = RandomSelector if selector.name == "random" or selector.same_for_all else BM25Selector
    method = kind(seed=selector.seed, fixed=selector.options.fixed, **fields_named(selector.options))
    pool, context = selector.pool, selector.context
    return Pipeline(Assembly.of(method, pool, context), Exclusions(pool, method.options, context))


def foreseen_tokens(plan: Plan, lm: WeightlessLM, model: cells.Model, confirm_run_unsafe_code: bool) -> int:
    """lm-eval writes the prompts of an even sample of each task's docs, which are counted and scaled up."""
    docs = cells.docs_of(plan)
    most = max(_FEWEST_SAMPLED, _SAMPLED // len(docs))
    samples = {name: sorted({place * count // most for place in range(most)}) for name, count in docs.items()}
    _rank_with_stand_ins(plan, samples)
    sampled = replace(plan, arguments=plan.arguments | {"limit": None, "samples": samples})
    with ExitStack() as stack:
        stack.enter_context(cells.own_generation_settings(plan))
        stack.enter_context(suppress(PromptsWritten))
        for name, selection in plan.selected.items():
            ranked = {position: selection.ranked[position] for position in samples[name]}
            stack.enter_context(compat.replaced(selection, "ranked", ranked))
        sampled.evaluate(model=lm, confirm_run_unsafe_code=confirm_run_unsafe_code, **cells.prompt_settings(model))
    total = 0.0
    for name, task in plan.loaded["tasks"].items():
        counted = prompt_tokens(((request.doc_id, request.args) for request in task.instances), lm)
        total += counted * docs[name] / len(samples[name])
    return round(total)
