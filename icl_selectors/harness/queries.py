"""The text by which a doc is compared with others. It never depends on the doc's answer."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, meta
from lm_eval.utils import apply_template, env

from icl_selectors.errors import SelectorError, UnsuitableTaskError, brief
from icl_selectors.examples import input_key
from icl_selectors.lexical import words

Doc = dict[str, Any]

PROBED_DOCS = 50  # enough to learn how a template behaves


def inputs_of(task: Any, pool: Sequence[Doc], docs: Sequence[Doc], query: str | None) -> list[str]:
    """The inputs of the pool's rows, then those of the evaluation docs."""
    if query is not None:
        _refuse_answer_fields(task, docs[0], query)
        _refuse_answer_text(task, [*docs[:PROBED_DOCS], *pool[:PROBED_DOCS]], query)
        return [_fill(query, doc) for doc in [*pool, *docs]]
    texts = [*(pool_text(task, doc) for doc in pool), *(_text(task, doc) for doc in docs)]
    if any(_text(task, doc) != text for doc, text in zip(docs[:PROBED_DOCS], texts[len(pool) :], strict=False)):
        # Shots like one draw of wrong choices, in a prompt with another draw, would point to the right choice.
        raise UnsuitableTaskError("Its question is drawn at random each time it is written. Pass query=TEMPLATE.")
    says_little = len(set(map(input_key, texts))) <= max(1, len(texts) // 10)
    if not says_little and all(text.strip() for text in texts):
        return texts
    with_choices = _offers_choices(task, docs[0])
    extras = [_beyond_text(task, doc, with_choices) for doc in [*pool, *docs]]
    if len(set(extras)) == 1:
        return texts
    return [
        f"{text} {extra}".strip() if says_little or not text.strip() else text
        for text, extra in zip(texts, extras, strict=True)
    ]


def _text(task: Any, doc: Doc) -> str:
    text = task.doc_to_text(doc)
    return text if isinstance(text, str) else ""  # a number is the index of the right choice


def pool_text(task: Any, doc: Doc) -> str:
    """By the evaluation template, since the one for shots may hold the answer, unless the row lacks its fields."""
    try:
        return _text(task, doc)
    except Exception:  # a task's own function can fail in any way
        return str(task.doc_to_text(doc, task.fewshot_cfg.doc_to_text))


def _offers_choices(task: Any, doc: Doc) -> bool:
    """Some tasks, such as webqs, list the accepted answers as choices, with no wrong one among them."""
    if task.config.doc_to_choice is None:
        return False
    gold = task.doc_to_target(doc)
    return not isinstance(gold, list) or gold != list(range(len(task.doc_to_choice(doc))))


def _beyond_text(task: Any, doc: Doc, with_choices: bool) -> str:
    """The rest of what the model sees. The choices are sorted, because some tasks list the right one first."""
    parts = []
    with suppress(TemplateError, LookupError):
        parts.append(task.resolve_field(doc, task.config.description) or "")
    with suppress(TemplateError, LookupError):
        parts += sorted(map(str, task.doc_to_choice(doc))) if with_choices else []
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
        raise _leak(task, query, leaked)


def _refuse_answer_text(task: Any, docs: Sequence[Doc], query: str) -> None:
    """A field can hold the answer beside the question, as LAMBADA's does, or be the source of the gold's field."""
    filled = [Counter(words(_fill(query, doc))) for doc in docs]
    everywhere = set.intersection(*map(set, filled))
    verdicts = []
    for doc, found in zip(docs, filled, strict=True):
        with suppress(Exception):  # a row with no readable answer has none to give away
            unseen = set(found - Counter(words(pool_text(task, doc)))) - everywhere
            verdicts.append(any(_singles_out(unseen, everywhere, *answers) for answers in _answer_forms(task, doc)))
    if sum(verdicts) > 0.8 * len(verdicts):
        raise _leak(task, query, fields_read(query, docs[0]))


def _answer_forms(task: Any, doc: Doc) -> list[tuple[list[Any], list[Any]]]:
    """The right and the wrong answers, as texts and, where the gold is an index, as indices too."""
    gold = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    right = gold if isinstance(gold, list) else [gold]
    choices = task.doc_to_choice(doc) if task.config.doc_to_choice is not None else []
    if not choices or not all(isinstance(one, int) for one in right):
        return [(right, [choice for choice in choices if choice not in right])]
    wrong = [index for index in range(len(choices)) if index not in right]
    return [(right, wrong), ([choices[index] for index in right], [choices[index] for index in wrong])]


def _singles_out(unseen: set[str], everywhere: set[str], right: list[Any], wrong: list[Any]) -> bool:
    """Whether the words that the question lacks spell a right answer, and not simply all the choices."""
    right_words, wrong_words = ([set(words(str(one))) - everywhere for one in group] for group in (right, wrong))
    all_choices = bool(wrong_words) and all(answer <= unseen for answer in wrong_words)
    return not all_choices and any(answer and answer <= unseen for answer in right_words)


def _leak(task: Any, query: str, fields: set[str]) -> UnsuitableTaskError:
    return UnsuitableTaskError(
        f"query={query!r} reads {', '.join(sorted(fields))}, which holds the answer of {task.config.task}. "
        "Shots chosen by it would leak that answer."
    )


def answer_fields(task: Any, doc: Doc) -> set[str]:
    """The fields that the gold answer is made from, and the question is not."""
    gold, shown = (
        getattr(task, name) if getattr(task.config, name) is None else getattr(task.config, name)  # a class's method
        for name in ("doc_to_target", "doc_to_text")
    )
    if task.multiple_input:
        gold, shown = shown, gold
    choices = task.config.doc_to_choice if _offers_choices(task, doc) else None
    return fields_read(gold, doc) - fields_read(shown, doc) - fields_read(choices, doc)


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
