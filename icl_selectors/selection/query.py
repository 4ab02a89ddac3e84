"""A doc as a selector sees it: everything but its answer."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Self

from icl_selectors.core.copies import Question
from icl_selectors.core.scorer import Request


class Query(str):
    """The text to compare. It is a `str`, so a selector that needs no more can treat it as one. It has no answer."""

    choices: tuple[str, ...] | None
    """Sorted, since some tasks always put the right one first."""
    question: Question  # decides which rows are its copies
    never: tuple[Question, ...]  # the rows that it must not be shown
    doc_id: int | None  # None for a typed query
    description: str  # what the prompt has before the shots
    shown: str  # and after them
    endings: tuple[Request, ...]  # for each choice, the text after the shots and the continuation to score
    fields: Mapping[str, object] = MappingProxyType({})
    """Its values in the fields that `same=` and `other=` name, as in `Query(text, fields={"db_id": 3})`."""

    def __new__(
        cls,
        text: str,
        *,
        choices: Sequence[str] | None = None,
        question: Question | None = None,
        never: Sequence[Question] = (),
        doc_id: int | None = None,
        description: str = "",
        shown: str | None = None,
        endings: Sequence[Request] | None = None,
        fields: Mapping[str, object] | None = None,
    ) -> Self:
        query = super().__new__(cls, text)
        query.choices = tuple(sorted(map(str, choices))) if choices else None
        query.question = question or Question.of(text, choices)
        query.never, query.doc_id, query.description = tuple(never), doc_id, description
        query.shown = str(text) if shown is None else shown
        plain = [(query.shown, f"\t{choice}") for choice in query.choices or ()]
        query.endings = tuple(plain if endings is None else endings)
        query.fields = dict(fields or {})
        return query

    def identity(self) -> list[object]:
        """With the rows that it is never shown, all that its shots can depend on."""
        asked = (self.question.stem, self.question.choices)
        return [self, self.choices, asked, self.description, self.shown, self.endings]


def as_query(given: str) -> Query:
    return given if isinstance(given, Query) else Query(given)
