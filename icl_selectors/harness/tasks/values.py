"""Reads the values that fill a doc's question, for `core.lookalikes`. Its answer is never among them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from icl_selectors.core.choices import quoted
from icl_selectors.core.lookalikes import Values
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import fields_read, leaves, template_of, text_and_gold_fields

FEWEST_DOCS = 8  # below this, a column may have few values by chance
LONGEST_SETTING = 200  # characters. A longer value is a passage, however many questions share it

Name = tuple[str, ...]  # a field, and the keys that lead into it
Columns = dict[Name, tuple[str, ...]]


class Written(NamedTuple):
    """A doc, and what the task's templates make of it."""

    doc: Doc
    text: str
    choices: Sequence[str]  # unless all docs have the same
    frames: Sequence[str]


class ValueReader:
    """`docs` show how the task's templates behave. `frames` are those of the text around a question."""

    def __init__(self, task: Task, docs: Sequence[Written], frames: Sequence[object]) -> None:
        self._template = repr([template_of(task, "doc_to_text"), task.config.doc_to_choice])
        self._fields: set[str] = set()
        self._gold: set[str] = set()
        for doc, _, choices, _ in docs:
            asking, gold = text_and_gold_fields(task, doc)
            self._fields |= asking | fields_read(task.config.doc_to_choice if choices else None, doc)
            self._gold |= gold
        self._shown = self._shown_columns(docs)
        self._setting = _setting_columns(list(map(self._columns, docs)), is_framed=bool(frames))
        framed = (one.doc[field] for one in docs for frame in frames for field in fields_read(frame, one.doc))
        self._frames_ask = any(len(str(value)) > LONGEST_SETTING for value in framed)

    def read(self, written: Written, *, lent: bool) -> Values:
        """A row that is `lent` by another task is known by all its columns."""
        doc, columns = written.doc, self._columns(written)
        shown = [value for name, own in columns.items() if name not in self._setting for value in own if value]
        setting = [value for name, own in columns.items() if name in self._setting for value in own]
        if self._frames_ask or not shown:
            shown = [*written.frames, *(shown or [written.text, *written.choices])]
        others = [value for value in leaves(doc) if isinstance(value, str)] if lent else self._within(doc, shown)
        template = self._template if self._fields <= doc.keys() and not lent else "another"
        return Values.of(shown, [*written.frames, *setting], template, others)

    def _columns(self, written: Written) -> Columns:
        """The rendered texts stand in where the fields cannot."""
        columns = {name: own for name, own in self._read_columns(written).items() if name in self._shown}
        return columns or {("text",): (written.text,), ("choices",): tuple(written.choices)}

    def _read_columns(self, written: Written) -> Columns:
        doc, text = written.doc, written.text
        return dict(part for field in sorted(self._fields & doc.keys()) for part in _parts((field,), doc[field], text))

    def _shown_columns(self, docs: Sequence[Written]) -> set[Name]:
        """Those that most docs show. None where a part of the question is in no column of its own."""
        probed = list(map(self._read_columns, docs))
        filled = Counter(name for columns in probed for name, own in columns.items() if any(own))
        quotes = Counter(name for pair in zip(docs, probed, strict=True) for name in self._quoted_columns(*pair))
        shown = {name for name, count in filled.items() if 2 * quotes[name] > count}
        for field in {name[0] for name in filled} - {name[0] for name in shown}:
            values = [one.doc.get(field) for one in docs]
            if field in self._gold or any(isinstance(value, dict | list) for value in values):
                return set()  # as LAMBADA's text, which ends in the answer
            if any(isinstance(value, str) for value in values):  # a filter changed it. A number is a place or a seed
                shown.add((field,))
        by_columns = {tuple(columns.get(name) for name in shown) for columns in probed}
        if len(by_columns) < len({(one.text, *sorted(one.choices)) for one in docs}):
            return set()
        return shown | {(field,) for field in self._fields - self._gold - {name[0] for name in filled}}

    def _quoted_columns(self, written: Written, columns: Columns) -> Iterator[Name]:
        text = "\n".join([written.text, *written.choices]).casefold()
        folded = {name: [value.strip().casefold() for value in own if value.strip()] for name, own in columns.items()}
        counts = Counter(value for own in folded.values() for value in own)
        found = {text[start:end] for start, end in quoted(text, counts)}
        for name, own in folded.items():
            # An answer is in the text as a heading, a word of the template, or one of another column's choices.
            lone = own[0] if len(own) == 1 and name[0] in self._gold else None
            is_answer = lone and (len(lone) == 1 or lone in self._template.casefold() or counts[lone] > 1)
            if own and found.issuperset(own) and not is_answer:
                yield name

    def _within(self, doc: Doc, shown: Sequence[str]) -> list[str]:
        """The fields that `process_docs` built the question around. They are most of it, which an answer is not."""
        unread = [doc[field] for field in doc.keys() - self._fields - self._gold if isinstance(doc[field], str)]
        question = max(shown, key=len).casefold() if unread else ""
        return [value for value in unread if 2 * len(value) > len(question) and value.casefold() in question]


def _parts(name: Name, value: Any, text: str) -> Iterator[tuple[Name, tuple[str, ...]]]:
    """An object is a column for each key. A list of words that reads as a sentence is one value."""
    if isinstance(value, str):
        yield name, (value,)
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from _parts((*name, key), part, text)
    else:
        items = tuple(str(leaf) for leaf in leaves(value) if leaf is not None)
        is_sentence = len(items) > 1 and len((joined := " ".join(items)).split()) == len(items) and joined in text
        yield name, (joined,) if is_sentence else items


def _setting_columns(docs: Sequence[Columns], *, is_framed: bool) -> set[Name]:
    """Those with a few short values, as a genre or an instruction has, where the question is in another place."""
    values = {name: {frozenset(columns.get(name, ())) for columns in docs} for name in docs[0]}
    few = {name for name, own in values.items() if len(own) <= max(1, len(docs) // 4)}
    if not (is_framed if few == values.keys() else len(docs) >= FEWEST_DOCS):
        return set()
    return {name for name in few if all(len(value) <= LONGEST_SETTING for own in values[name] for value in own)}
