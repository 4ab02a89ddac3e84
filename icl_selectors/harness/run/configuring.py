"""A selector with the options that it has on one task."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icl_selectors.core.task_files import pool_names_task_file
from icl_selectors.errors import SelectorError
from icl_selectors.harness.patching.yaml_form import task_options
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.tasks.rendering import writes_own_prompts
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.labels import NO_LABELS
from icl_selectors.selection.saved_shots import read_saved_shots
from icl_selectors.selectors.base import BaseSelector
from icl_selectors.selectors.registry import Sampler, make_selector
from icl_selectors.selectors.replay import ReplaySelector

_REPLAYED = ("order", "twins", "pool", "pool_size", "query", "labels", "max_tokens")
_ONLY_FIELDS = re.compile(r"(?:[^{}]|\{\{\s*[a-zA-Z]\w*\s*\}\})*")


def selector_for(task: Task, sampler: Sampler, options: Mapping[str, Any], seed: int) -> BaseSelector[Any]:
    """The flag's options win over an instance's, and those over the task's."""
    selector = make_selector(sampler, seed=seed, **options)
    presets = task_options(task, selector)
    if isinstance(sampler, BaseSelector):
        presets |= sampler.options.given()
        seed = sampler.seed or seed
    if not isinstance(selector, ReplaySelector):
        return make_selector(sampler, seed=seed, **{**presets, **options})
    saved = selector.saved = read_saved_shots(Path(selector.options.shots).expanduser(), task.config.task)
    defaults = ReplaySelector.options_type.model_fields
    inherited = {name: saved.options.get(name, defaults[name].default) for name in _REPLAYED}
    inherited = {name: value for name, value in inherited.items() if value != defaults[name].default}
    _refuse_code(
        {name: value for name, value in inherited.items() if value not in (presets.get(name), options.get(name))}
    )
    return selector.configure(saved.seed, inherited | selector.options.given())


def _refuse_code(options: Mapping[str, Any]) -> None:
    """Saved shots may be someone else's, and a template or a task file can run any code."""
    if not _ONLY_FIELDS.fullmatch(options.get("query", "")):
        name = "query"
    elif pool_names_task_file(options.get("pool", "")):
        name = "pool"
    else:
        return
    raise SelectorError(
        f"The saved shots used {name}={options[name]!r}, which could run code. If you trust it, pass it too."
    )


def drop_unfit_controls(selector: BaseSelector[Any], rows: TaskRows) -> dict[str, str]:
    """Takes out the controls that this task has no labels for, and gives each with the reason."""
    options, task = selector.options, rows.task
    asked = [name for name, is_on in (("balance", options.balance), ("labels", options.labels != "true")) if is_on]
    unfit = dict.fromkeys(asked, NO_LABELS) if asked and rows.pool.labels is None else {}
    if "labels" in asked and not unfit:
        reads_words = task.OUTPUT_TYPE != "multiple_choice" and (task.config.process_results or task.config.filter_list)
        if writes_own_prompts(task):
            unfit["labels"] = "the task writes its prompts in its own code"
        elif options.labels == "abstract" and reads_words:
            unfit["labels"] = "the task's own filters or scoring look for the label words"
    if unfit:
        selector.configure(selector.seed, {name: value for name, value in options.given().items() if name not in unfit})
    return unfit
