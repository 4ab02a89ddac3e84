"""Decides when a study may reuse a finished cell."""

from typing import Any

from icl_selectors import cache
from icl_selectors.cache.code import code_digest
from icl_selectors.core.secrets import without_secrets
from icl_selectors.harness.patching import compat
from icl_selectors.harness.run.plan import Plan


def plan_fingerprint(plan: Plan) -> str:
    """Changes whenever a prompt or a score could, for the same model."""
    code: list[object] = []
    parts: list[object] = [{key: value for key, value in plan.arguments.items() if not key.startswith("task")}]
    for group in plan.loaded["groups"].values():
        code.append([group.name, group.child_names, group.aggregate_metric_list])
    for name, task in plan.loaded["tasks"].items():
        sampler = getattr(task, "sampler", None)
        metrics = compat.metric_functions(task), task.aggregation()  # a task file may name one by a word
        code.append([name, type(task), type(sampler), _settings(task), metrics])
        if selection := plan.selected.get(name):
            parts.append(selection.fingerprint())
        else:
            parts += [list(task.eval_docs), list(getattr(sampler, "df", ()))]
    return cache.digest(parts, code_digest(code, live=False))


def _settings(task: Any) -> dict[str, Any]:
    """Without the task file's path, so that a study can move."""
    return vars(task.config) | {"metadata": without_secrets(task.config.metadata or {}) | {"config_source": None}}
