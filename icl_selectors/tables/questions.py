"""A file's rows as questions: the texts of the input columns, and the answers that the output column accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Example
from icl_selectors.tables.columns import Column, Found
from icl_selectors.tables.files import opened
from icl_selectors.tables.table import Table
from icl_selectors.tables.values import as_text, is_text


class Question(NamedTuple):
    inputs: list[str]
    answers: list[str]  # each is right, and none is empty
    kept: tuple[str, ...] = ()  # columns that the model does not see

    def as_example(self) -> Example:
        return Example("\n".join(self.inputs), *self.answers[:1])


@dataclass(frozen=True)
class Questions:
    rows: list[Question]
    headings: list[str | None]  # of the inputs, then of the output
    shown_answer: int | None  # the first row, from 1, in which an input column is or holds the output column


def read_questions(path: Path, inputs: Sequence[str], output: str | None, kept: Sequence[str] = ()) -> Questions:
    """Without the rows that are blank in all these columns."""
    typed = [*inputs, *([] if output is None else [output])]
    with opened(path, [*typed, *kept]) as table:
        columns = [Column(table, name) for name in typed]
        asked, answering = columns[: len(inputs)], columns[len(inputs) :]
        keeping = [Column(table, name) for name in kept]
        takes_any = any(_lists_accepted_answers(column, table) for column in answering)
        rows, shown_answer = [], None
        for number, row in enumerate(table.rows, 1):
            found = [column.find(row) for column in asked]
            right = [one for column in answering for one in column.find(row)]
            texts = list(map(_text, found))
            answers = _answers(right, takes_any)
            if answers or any(map(str.strip, texts)):
                rows.append(Question(texts, answers, tuple(_text(column.find(row)) for column in keeping)))
            if any(inner[: len(outer)] == outer for values in found for outer, _ in values for inner, _ in right):
                shown_answer = shown_answer or number
        for position, column in enumerate([*keeping, *columns]):
            if not any([*row.kept, *row.inputs, row.answers][position] for row in rows):
                raise column.problem or SelectorError(f"the column {column.typed!r} is empty in every row.")
    return Questions(rows, [column.heading for column in columns], shown_answer)


def _text(found: Found) -> str:
    return "\n".join(as_text(value) for _, value in found)


def _lists_accepted_answers(column: Column, table: Table) -> bool:
    """Lists of texts do. Lists of numbers alone, or with lists or objects inside, are more likely one answer each."""
    lists = (value for row in table.rows for _, value in column.find(row) if isinstance(value, list))
    items = [item for value in lists for item in value]
    flat = not any(isinstance(item, list | tuple | dict) for item in items)
    return not column.is_one_value and flat and any(map(is_text, items))


def _answers(found: Found, takes_any: bool) -> list[str]:
    values = [item for _, value in found for item in (value if takes_any and isinstance(value, list) else [value])]
    return [text for text in dict.fromkeys(map(as_text, values)) if text.strip()]
