"""Tasks that have one pool share one fit, and so do all the tasks of a method that learns across them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from icl_selectors import cache
from icl_selectors.core.scorer import Scorer
from icl_selectors.harness.run.fit_context import fit_context
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.selection.lessons import lessons_of
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool
from icl_selectors.selectors.base import BaseSelector


def sharing_key(selection: TaskSelection) -> Hashable:
    """Equal for the tasks that one fit can serve."""
    selector = selection.selector
    if not (isinstance(selector, BaseSelector) and selector.learns_across_tasks and selector._learns_in_this_run):
        return selection.pool_key
    of_training = {name: value for name, value in selector.options.given().items() if name not in Options.model_fields}
    return selector.name, cache.digest(of_training), selection.seed


def attach(selections: Sequence[TaskSelection], scorer: Scorer | None) -> None:
    """Gives tasks with one `sharing_key` their sources of shots. None of those learns from a doc of any of them."""
    with selections[0].timed():
        by_pool = defaultdict(list)
        for selection in selections:
            selection.write_rationales(scorer)
            by_pool[selection.pool_key].append(selection)
        groups = list(by_pool.values())
        contexts = [fit_context([selection.rows for selection in group], scorer) for group in groups]
        if len(groups) > 1:
            pools = [Pool(first.rows.pool.examples, first.options.pool_size, first.seed) for first, *_ in groups]
            if lessons := lessons_of(list(zip(pools, contexts, strict=True))):
                # The lessons hold no doc, so even a pool that does needs no folds.
                contexts = [replace(context, lessons=lessons, holds_docs=False) for context in contexts]
        for group, context in zip(groups, contexts, strict=True):
            source = group[0].source_for(context)
            for selection in group:
                selection.source = source
