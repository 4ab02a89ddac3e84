"""The text by which a doc is compared with others. It never depends on the doc's answer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, meta
from lm_eval.utils import apply_template, env

from icl_selectors.errors import SelectorError, UnsuitableTaskError, brief
from icl_selectors.examples import input_key

Doc = dict[str, Any]


def inputs_of(task: Any, pool: Sequence[Doc], docs: Sequence[Doc], query: str | None) -> list[str]:
    """The inputs of the pool's rows, then those of the evaluation docs."""
    if query is not None:
        _refuse_answer_fields(task, docs[0], query)
        return [_fill(query, doc) for doc in [*pool, *docs]]
    texts = [*(_pool_text(task, doc) for doc in pool), *(_text(task, doc) for doc in docs)]
    says_little = len(set(map(input_key, texts))) <= max(1, len(texts) // 10)
    if not says_little and all(text.strip() for text in texts):
        return texts
    extras = [_beyond_text(task, doc) for doc in [*pool, *docs]]
    if len(set(extras)) == 1:
        return texts
    return [
        f"{text} {extra}".strip() if says_little or not text.strip() else text
        for text, extra in zip(texts, extras, strict=True)
    ]


def _text(task: Any, doc: Doc) -> str:
    text = task.doc_to_text(doc)
    return text if isinstance(text, str) else ""  # a number is the index of the right choice


def _pool_text(task: Any, doc: Doc) -> str:
    """By the evaluation template, since the one for shots may hold the answer, unless the row lacks its fields."""
    try:
        return _text(task, doc)
    except (TemplateError, LookupError):
        return str(task.doc_to_text(doc, task.fewshot_cfg.doc_to_text))


def _beyond_text(task: Any, doc: Doc) -> str:
    """The rest of what the model sees. The choices are sorted, because some tasks list the right one first."""
    parts = []
    with suppress(TemplateError, LookupError):
        parts.append(task.resolve_field(doc, task.config.description) or "")
    with suppress(TemplateError, LookupError):
        parts += sorted(map(str, task.doc_to_choice(doc))) if task.config.doc_to_choice is not None else []
        if task.multiple_input:
            parts.append(str(task.doc_to_target(doc)))  # here the ending that all the choices share
    return " ".join(parts).strip()


def _fill(query: str, doc: Doc) -> str:
    if query in doc:
        return "" if doc[query] is None else str(doc[query])
    try:
        return apply_template(query, doc)
    except (TemplateError, TypeError) as error:
        raise UnsuitableTaskError(
            f"Cannot fill in query={query!r} ({brief(error)}). The task's fields are: {', '.join(doc)}."
        ) from error


def _refuse_answer_fields(task: Any, doc: Doc, query: str) -> None:
    try:
        used = fields_read(query, doc)
    except TemplateSyntaxError as error:
        raise SelectorError(f"query={query!r} is not a Jinja template: {error.message}.") from error
    if not used:
        raise UnsuitableTaskError(f"query={query!r} uses no field. The task's fields are: {', '.join(doc)}.")
    if leaked := used & answer_fields(task, doc):
        raise SelectorError(
            f"query={query!r} reads {', '.join(sorted(leaked))}, which holds the answer of {task.config.task}. "
            "Shots chosen by it would leak that answer."
        )


def answer_fields(task: Any, doc: Doc) -> set[str]:
    """The fields that the gold answer is made from, and the question is not."""
    gold, shown = task.config.doc_to_target, task.config.doc_to_text
    if task.multiple_input:
        gold, shown = shown, gold
    return fields_read(gold, doc) - fields_read(shown, doc) - fields_read(task.config.doc_to_choice, doc)


class _Watched(dict[str, Any]):
    def __init__(self, doc: Doc) -> None:
        super().__init__(doc)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def fields_read(source: str | Callable[[Doc], object] | object, doc: Doc) -> set[str]:
    """The fields of `doc` that a field name, a template or a function reads."""
    if isinstance(source, str):
        return {source} if source in doc else meta.find_undeclared_variables(env.parse(source)) & doc.keys()
    watched = _Watched(doc)
    if callable(source):
        source(watched)
    return watched.read
