"""Reads what a task's doc asks, for the rule in `core.copies`. `query=` plays no part in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from icl_selectors.core.choices import quoted
from icl_selectors.core.copies import Question, normal_form
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import fields_read, leaves, template_of
from icl_selectors.harness.tasks.queries import answers, offers_choices, pool_text, probes
from icl_selectors.harness.tasks.values import ValueReader, Written

_NAMES_CHOICES = re.compile(r"(?i)choice|option|candidate|alternative|^op[a-j]$|^(?-i:[A-J])$")
SHORTEST_FIELD = 8  # of format 1's reading without a template


class QuestionReader:
    """A question is what the model is shown of a doc. `docs` show how the task's templates behave."""

    def __init__(self, task: Task, docs: Sequence[Doc]) -> None:
        self._task, probed = task, probes(docs)
        self.offers_choices = offers_choices(task, docs)
        templates = template_of(task, "doc_to_text"), task.fewshot_cfg.doc_to_text
        self._fields = {field for doc in probed for template in templates for field in fields_read(template, doc)}
        self._has_own_choices = self.offers_choices and not isinstance(task.config.doc_to_choice, list | dict)
        # A description that names the subject is the same for all docs. One that holds a passage is not.
        frames = (task.config.description, task.config.gen_prefix)
        self._frames = [template for template in frames if len({frame(task, doc, template) for doc in probed}) > 1]
        written = [self._written(doc, None, self.choices(doc) or ()) for doc in probed]
        self._value_reader = ValueReader(task, written, self._frames)
        self._choice_fields = [] if self._has_own_choices else self._fields_of_choices(probed)
        self._has_lists = True  # for the reading that finds out
        self._has_lists = self._answers_name_lists(probed)

    def read(self, doc: Doc, text: str | None = None, *, lent: bool = False) -> Question:
        """`text` is the doc's `pool_text`, where that is at hand. A row is `lent` to a task with other fields."""
        offered = self.choices(doc) or []
        written, letters = self._written(doc, text, offered), _letters(offered) if self._has_lists else None
        listed = [str(value) for field in self._choice_fields for value in leaves(doc.get(field) or [])]
        values = self._value_reader.read(written, lent=lent)
        return Question.of(_shown(written), written.choices or listed, self._quotes(doc), letters, values)

    def _fields_of_choices(self, docs: Sequence[Doc]) -> list[str]:
        """Where the task offers no texts, the fields that its prompt lists as choices.

        They are named so, or are a list that has an item for each letter or that holds the answers.
        """
        doc, count = docs[0], len(_letters(self.choices(docs[0]) or ()))

        def holds_answers(field: str) -> bool:
            with suppress(Exception):  # a row with no readable answer
                return all(answers(self._task, one)[0].strip() in one[field] for one in docs)
            return False

        named = [field for field in sorted(self._fields) if _NAMES_CHOICES.search(field)]
        lists = [field for field in sorted(self._fields) if isinstance(doc.get(field), list)]
        lists = [field for field in lists if len(doc[field]) == count or holds_answers(field)]
        for fields in (named, lists[:1]):
            values = list(leaves([doc.get(field) or [] for field in fields]))
            if len(values) > 1 and Question.of(_shown(self._written(doc)), values, self._quotes(doc), None).listed:
                return fields
        return []

    def _answers_name_lists(self, docs: Sequence[Doc]) -> bool:
        """`A:` and `B:` may head two speakers or two sentences, which no answer then names."""
        verdicts = []
        for doc in docs:
            with suppress(Exception):  # a row with no readable answer has no say
                if (question := self.read(doc)).listed:
                    verdicts.append(any(_names(question, answer) for answer in answers(self._task, doc)))
        return any(verdicts) or not verdicts

    def choices(self, doc: Doc) -> list[str] | None:
        with suppress(Exception):  # a shot may lack the fields of a doc
            return list(map(str, self._task.doc_to_choice(doc))) if self.offers_choices else None
        return None

    def untemplated(self, doc: Doc, question: Question) -> Question | None:
        """The question without the template's own words: the doc's values, in the order in which they are shown."""
        text = _shown(self._written(doc))
        pieces = [text[start:end] for start, end in quoted(text, self._quotes(doc))]
        kept = [one for one in pieces if normal_form(one) not in question.choices and not question.names_a_choice(one)]
        return Question(Question.of("\n".join(kept), values=question.values).stem, question.choices) if kept else None

    def _written(self, doc: Doc, text: str | None = None, choices: Sequence[str] = ()) -> Written:
        task = self._task
        if task.multiple_input:
            text = str(task.doc_to_target(doc))
        own = choices if self._has_own_choices else ()
        frames = [frame(task, doc, template) for template in self._frames]
        return Written(doc, pool_text(task, doc) if text is None else text, own, frames)

    def _quotes(self, doc: Doc) -> Iterator[str]:
        return (value for field in self._fields for value in leaves(doc.get(field)) if isinstance(value, str))


def _shown(written: Written) -> str:
    return "\n".join([*written.frames, written.text])


def without_templates(read: Iterable[tuple[QuestionReader, Doc, Question]]) -> dict[Question, Question]:
    """Left out where the values alone do not tell a question from another that has the same template."""
    found = {(reader, question): reader.untemplated(doc, question) for reader, doc, question in read}
    counts = Counter((reader, bare) for (reader, _), bare in found.items())
    return {question: bare for (reader, question), bare in found.items() if bare and counts[reader, bare] == 1}


def inputs_without_template(docs: Sequence[Doc], inputs: Sequence[str]) -> dict[str, str]:
    """As checkpoints of format 1 stored them, so it must keep its results."""

    def fields_in(doc: Doc, text: str) -> str:
        values = {value.strip() for value in doc.values() if isinstance(value, str)}
        return " ".join(sorted(value for value in values if len(value) >= SHORTEST_FIELD and value in text))

    bare = {text: fields_in(doc, text) for doc, text in zip(docs, inputs, strict=True)}
    counts = Counter(bare.values())
    return {text: fields for text, fields in bare.items() if fields and counts[fields] == 1}


def frame(task: Task, doc: Doc, template: Any) -> str:
    """A description or `gen_prefix` for a row, which may lack the fields that they read."""
    try:
        return task.resolve_field(doc, template) or ""
    except (TemplateError, LookupError):
        return ""


def _names(question: Question, answer: str) -> bool:
    """By its text, or by its letter or number, which a worked answer has among other words."""
    words = re.findall(r"\b[A-Z\d]\b", answer)
    by_letter = any(map(question.names_a_choice, [answer, *words])) or answer.strip().isdigit()
    return by_letter or question.meaning(answer) in question.choices


def _letters(choices: Sequence[str]) -> list[str]:
    """The choices, if they could head the items of a list: 1, 2, 3, or the letters of any script."""
    marks = [choice.strip(" ().") for choice in choices]
    counted = marks in ([str(start + n) for n in range(len(marks))] for start in (0, 1))
    return marks if len(marks) > 1 and (counted or all(len(mark) == 1 and mark.isalpha() for mark in marks)) else []
