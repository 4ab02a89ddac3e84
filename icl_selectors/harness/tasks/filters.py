"""What a task's filters take from a text, as they would from a model's answer."""

from types import SimpleNamespace
from typing import Any

from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import Doc, Task


def filtered(task: Task, doc: Doc, text: str, name: str | None = None) -> Any:
    """By the filter of this name, or else the first."""
    pipeline = next(one for one in compat.filters_of(task) if name in (None, one.name))
    answer = SimpleNamespace(resps=[text] * (task.config.repeats or 1), doc=doc, filtered_resps={})
    pipeline.apply([answer])
    return answer.filtered_resps[pipeline.name]


def extracted(task: Task, doc: Doc, text: str, name: str | None = None) -> str:
    """The text itself where the filter finds no answer in it, so that two failures never pass for one answer."""
    if task.OUTPUT_TYPE != "generate_until" or not task.config.filter_list:
        return text.strip()
    try:
        found, nothing = (filtered(task, doc, one, name) for one in (text, ""))
    except Exception:  # a task's own filters can fail in any way
        return text.strip()
    return (text if found == nothing else str(found)).strip()
