"""Which fields of a doc make its question, and which its answer."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jinja2 import meta
from lm_eval.utils import env

from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.queries import offers_choices

_NESTED = (dict, list, tuple)


class _Watched(dict[str, Any]):
    def __init__(self, doc: Doc) -> None:
        super().__init__(doc)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


@functools.lru_cache(maxsize=1024)
def _variables(template: str) -> set[str]:
    return meta.find_undeclared_variables(env.parse(template))


def fields_read(source: object, doc: Doc) -> set[str]:
    """The fields of `doc` that a field name, a template or a function reads."""
    if isinstance(source, str):
        return {source} if source in doc else _variables(source) & doc.keys()
    watched = _Watched(doc)
    if callable(source):
        with suppress(Exception):  # a function for shots may need fields that an evaluation doc lacks
            source(watched)
    return watched.read


def leaves(value: Any) -> list[Any]:
    if not isinstance(value, _NESTED):
        return [value]
    return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)]


def template_of(task: Task, name: str) -> object:
    """A Python class has a method in its place."""
    return getattr(task if getattr(task.config, name) is None else task.config, name)


def text_and_gold_fields(task: Task, doc: Doc) -> tuple[set[str], set[str]]:
    text, target = (fields_read(template_of(task, name), doc) for name in ("doc_to_text", "doc_to_target"))
    return (target, text) if task.multiple_input else (text, target)


def answer_fields(task: Task, docs: Sequence[Doc]) -> set[str]:
    """The fields that the gold answer, or a shot's reasoning, is made from, and the question is not."""
    doc, shots = docs[0], task.fewshot_cfg
    shown, answers = text_and_gold_fields(task, doc)
    if not task.multiple_input:
        answers |= fields_read(shots.doc_to_text if shots.doc_to_target == "" else shots.doc_to_target, doc)
    choices = fields_read(task.config.doc_to_choice, doc)
    return (answers - choices if offers_choices(task, docs) else answers | choices) - shown


def shot_fields(task: Task, doc: Doc) -> set[str]:
    """The fields of one of the task's docs that writing it as a shot reads."""
    shots = task.fewshot_cfg
    templates = [getattr(shots, name) or template_of(task, name) for name in ("doc_to_text", "doc_to_target")]
    return {field for one in (*templates, shots.doc_to_choice, shots.gen_prefix) for field in fields_read(one, doc)}
