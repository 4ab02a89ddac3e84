"""Refuses a `query=` template, or a field in `same=` or `other=`, that would let a doc's answer choose its shots."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateSyntaxError

from icl_selectors.core.choices import quoted
from icl_selectors.core.copies import normal_form
from icl_selectors.core.words import words
from icl_selectors.errors import SelectorError, UnsuitableTaskError, log
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import answer_fields, fields_read, text_and_gold_fields
from icl_selectors.harness.tasks.queries import answers, beyond_text, fill, gold, offers_choices, pool_text, probes
from icl_selectors.harness.tasks.questions import QuestionReader
from icl_selectors.selection.groups import FEWEST_ROWS, renames_answers

MOST_GROUPED = 5000  # docs, and as many pool rows, that show how a field goes with the answers
MOST_LABELS = 100  # with more answers than this, rows that share one are paraphrases, which `other=` is there for


def check_query(task: Task, pool: Sequence[Doc], docs: Sequence[Doc], query: str, reader: QuestionReader) -> None:
    try:
        used = fields_read(query, docs[0])
    except TemplateSyntaxError as error:
        raise SelectorError(f"query={query!r} is not a Jinja template: {error.message}.") from error
    if not used:
        raise UnsuitableTaskError(f"query={query!r} uses no field. The task's fields are: {', '.join(docs[0])}.")
    unshown = _refuse_answers(task, pool, docs, "query", query, reader)
    _warn_of_hidden(task, docs, "query", query, unshown)


def check_field(
    task: Task, pool: Sequence[Doc], docs: Sequence[Doc], option: str, field: str, reader: QuestionReader
) -> None:
    """For `same=` and `other=`. The latter takes few rows away, so what it could hint at needs no warning."""
    if field not in docs[0]:
        raise UnsuitableTaskError(f"{option}={field} names no field of its docs. They have: {', '.join(docs[0])}.")
    unshown = _refuse_answers(task, pool, docs, option, field, reader)
    if unshown and _decides_gold(task, field, [*docs[:MOST_GROUPED], *pool[:MOST_GROUPED]]):
        raise _leak(task, option, field, unshown)
    _warn_of_hidden(task, docs, option, field, unshown if option == "same" else set())


def _decides_gold(task: Task, field: str, rows: Sequence[Doc]) -> bool:
    """As a fine class decides the coarse one: rows that share its value nearly always share one of a few answers."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for row in {repr(row): row for row in rows if row.get(field) is not None}.values():
        with suppress(Exception):  # a row with no readable answer has none to give away
            groups[repr(row[field])][repr(gold(task, row))] += 1
    golds = Counter(right for group in groups.values() for right in group.elements())
    others = golds.total() - len(groups)  # rows that are not the first of their group
    agreeing = sum(max(group.values(), default=1) - 1 for group in groups.values())
    chance = max(golds.values(), default=0) / max(1, golds.total())
    are_labels = len(golds) <= min(MOST_LABELS, golds.total() / 4)
    return others >= 2 * FEWEST_ROWS and are_labels and 1 - agreeing / others < (1 - chance) / 10


def _refuse_answers(
    task: Task, pool: Sequence[Doc], docs: Sequence[Doc], option: str, query: str, reader: QuestionReader
) -> set[str]:
    """Gives the fields that it reads and the question does not."""
    used, labelled = fields_read(query, docs[0]), []
    for doc in {repr(row): row for row in [*probes(docs), *probes(pool)] if used <= row.keys()}.values():
        with suppress(Exception):  # a row with no readable answer has none to give away
            labelled.append((doc, gold(task, doc)))
    unshown = used - text_and_gold_fields(task, docs[0])[0]
    offered = fields_read(task.config.doc_to_choice, docs[0])
    leaked = (
        used & answer_fields(task, docs)
        or unshown & _choices_in_fixed_places(task, docs[0], labelled)
        or {field for field in unshown if _renames_gold(field, labelled, 4 if option == "other" else 2)}
        or (unshown if _places_right_choice(task, query, unshown - offered, labelled, reader) else set())
        or (used if _spells_gold(task, query, labelled) else set())
    )
    if leaked:
        raise _leak(task, option, query, leaked)
    return unshown


def _leak(task: Task, option: str, query: str, fields: set[str]) -> UnsuitableTaskError:
    return UnsuitableTaskError(
        f"{option}={query!r} reads {', '.join(sorted(fields))}, which holds the answer of {task.config.task}. "
        "Shots chosen by it would leak that answer."
    )


def _warn_of_hidden(task: Task, docs: Sequence[Doc], option: str, query: str, unshown: set[str]) -> None:
    if hidden := sorted(field for field in unshown if _is_hidden(task, field, docs)):
        log.warning(
            f"{task.config.task}: {option}={query!r} reads {', '.join(hidden)}, which the model is not shown. "
            "If that tells anything about the answer, the shots leak it."
        )


def _choices_in_fixed_places(task: Task, doc: Doc, labelled: list[tuple[Doc, Any]]) -> set[str]:
    """Where the right choice always has the same place, so has its text in a query. What all choices share is safe."""
    constant = len(labelled) >= FEWEST_ROWS and len({repr(right) for _, right in labelled}) == 1
    if task.config.doc_to_choice is None or (text_and_gold_fields(task, doc)[1] and not constant):
        return set()
    choices, fields = task.doc_to_choice(doc), fields_read(task.config.doc_to_choice, doc)
    return {field for field in fields if not all(str(doc.get(field)) in str(choice) for choice in choices)}


def _places_right_choice(
    task: Task, query: str, unshown: set[str], labelled: list[tuple[Doc, Any]], reader: QuestionReader
) -> bool:
    """Whether what the model is not shown names choices, with the right one always in one place or always absent.

    This goes by the choices' texts, so it does not matter how the task shuffles them.
    """
    places = []
    for doc, _ in labelled if unshown else ():
        with suppress(Exception):  # as above
            question = reader.read(doc)
            blanked = {field: "" for field, value in doc.items() if field not in unshown and isinstance(value, str)}
            text = normal_form(fill(query, doc | blanked))
            spans = quoted(text, question.choices, whole_words=False)
            if named := list(dict.fromkeys(text[start:end] for start, end in spans)):
                right = question.meaning(answers(task, doc)[0])
                places.append(named.index(right) if right in named else None)
    place, count = Counter(places).most_common(1)[0] if places else (None, 0)
    only_right = place == 0 and count == len(labelled)
    return count > 0.8 * len(labelled) and (only_right or count >= FEWEST_ROWS)


def _renames_gold(field: str, labelled: list[tuple[Doc, Any]], rows_a_value: int) -> bool:
    return renames_answers([(repr(doc[field]), repr(right)) for doc, right in labelled], rows_a_value)


def _spells_gold(task: Task, query: str, labelled: list[tuple[Doc, Any]]) -> bool:
    """A field can hold the answer beside the question, as LAMBADA's does, or be the source of the gold's field."""
    filled = [Counter(words(fill(query, doc))) for doc, _ in labelled]
    everywhere = set.intersection(*map(set, filled)) if filled else set()
    verdicts = []
    for (doc, right), found in zip(labelled, filled, strict=True):
        with suppress(Exception):  # as above
            unseen = set(found - Counter(words(pool_text(task, doc)))) - everywhere
            forms = _answer_forms(task, doc, right if isinstance(right, list) else [right])
            verdicts.append(any(_singles_out(unseen, set(found), everywhere, *form) for form in forms))
    return sum(verdicts) > 0.8 * len(verdicts)


def _answer_forms(task: Task, doc: Doc, right: list[Any]) -> list[tuple[list[Any], list[Any]]]:
    """The right and the wrong answers, as texts and, where the gold is an index, as indices too."""
    choices = task.doc_to_choice(doc) if task.config.doc_to_choice is not None else []
    if not choices or not all(isinstance(one, int) for one in right):
        return [(right, [choice for choice in choices if choice not in right])]
    wrong = [index for index in range(len(choices)) if index not in right]
    return [(right, wrong), ([choices[index] for index in right], [choices[index] for index in wrong])]


def _singles_out(unseen: set[str], found: set[str], everywhere: set[str], right: list[Any], wrong: list[Any]) -> bool:
    """Whether the words that the question lacks spell a right answer, and not simply all the choices.

    An answer such as a parse repeats some of the question's words, so all that were `found` may help to spell it.
    """
    right_words, wrong_words = ([set(words(str(one))) - everywhere for one in group] for group in (right, wrong))
    known = unseen if wrong_words else found
    all_choices = bool(wrong_words) and all(answer <= unseen for answer in wrong_words)
    return not all_choices and any(answer & unseen and answer <= known for answer in right_words)


def _is_hidden(task: Task, field: str, docs: Sequence[Doc]) -> bool:
    """Whether, in most docs, the field has words that the prompt lacks. An explanation may hint at the answer."""
    probed, with_choices = probes(docs), offers_choices(task, docs)

    def has_other_words(doc: Doc) -> bool:
        shown = words(f"{pool_text(task, doc)} {beyond_text(task, doc, with_choices)}")
        return any(word.isalnum() for word in set(words(fill(field, doc))).difference(shown))

    return sum(map(has_other_words, probed)) > len(probed) / 2
