"""The rows that a selector chooses from: the first copy of each question, or a seeded sample of those."""

import copy
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Self

import numpy as np

from icl_selectors import cache
from icl_selectors.core.copies import Copies, Question, normal_form
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.examples import Example, fixed_labels
from icl_selectors.selection.query import as_query

MAX_ROWS = 5_000_000
MAX_CHARACTERS = 2_000_000


@dataclass(frozen=True, slots=True)
class Row(Example):
    """A row of a task or a file. Its input may be any text to compare, so it says itself what it asks."""

    question: Question = field(kw_only=True)
    number: int = field(kw_only=True)  # in its split or file, as records give it


class Pool:
    """A *row* is a position here. An *id* is a position in the examples that were given."""

    merged_into: Mapping[int, int] = MappingProxyType({})  # for each id that was merged, the one that stays

    def __init__(self, given: Sequence[Example], size: int | None, seed: int) -> None:
        if not len(given):
            raise UnsuitableTaskError("There is no pool to choose shots from: it has no rows.")
        check_size(len(given), size)
        self.given = given
        questions = [_question(example, number) for number, example in enumerate(given)]
        self.ids, self.merged_into, self.disagreeing = _first_copies(given, questions)
        self.merged = len(given) - len(self.ids)
        if size is not None and size < len(self.ids):
            self.ids = [self.ids[row] for row in sample_rows(len(self.ids), size, seed)]
        self.questions = [questions[number] for number in self.ids]
        self.examples = [given[number] for number in self.ids]  # a withheld one has no output here
        self.inputs = [example.input for example in self.examples]
        self.withheld: set[int] = set()
        self._copies = Copies(self.questions, [example.output for example in self.examples])
        self.digest = cache.digest(
            self.ids, [(row.input, row.output, list(row.choices or ())) for row in self.examples]
        )

    def __len__(self) -> int:
        return len(self.ids)

    def withholding(self, docs: Iterable[str], rows: Iterable[int] = ()) -> Self:
        """This pool without the outputs of the rows that are, or are copies of, these evaluation docs, or of `rows`."""
        pool = copy.copy(self)
        asked = [question for query in map(as_query, docs) for question in (query.question, *query.never)]
        pool.withheld, pool.examples = {*self.rows_like(asked), *rows}, self.shots
        if pool.withheld:
            pool.examples = [
                replace(example, output="") if row in pool.withheld else example
                for row, example in enumerate(self.shots)
            ]
        return pool

    @cached_property
    def shots(self) -> list[Example]:
        """The rows as a prompt shows them, with every output. They describe candidates: nothing may learn from them."""
        return [self.given[number] for number in self.ids]

    @cached_property
    def labels(self) -> list[str] | None:
        return class_labels(self.given)

    def rows_like(self, questions: Collection[str | Question]) -> set[int]:
        """The rows that may ask one of these questions."""
        asked = (one if isinstance(one, Question) else as_query(one).question for one in questions)
        return {row for question in asked for row in self._copies.twins(question)}

    def copies_of(self, questions: Iterable[Question]) -> set[int]:
        """Those of `rows_like` that are the very same question, in which no row's output has a say."""
        return {row for question in questions for row in self._copies.of(question)}


def class_labels(rows: Sequence[Example]) -> list[str] | None:
    """The answers, where they are a few that mean the same in every row. Letters for listed choices are not."""
    offered = {tuple(sorted(row.choices)) for row in rows if row.choices}
    if len(offered) > 1 or are_letters(rows):
        return None
    labels = sorted(offered.pop()) if offered else fixed_labels(rows)
    return labels if labels and len(labels) > 1 and all(row.output in labels for row in rows) else None


def are_letters(rows: Sequence[Example]) -> bool:
    """Whether most answers are letters for choices that differ from row to row."""
    lettered = [row.question for row in rows if isinstance(row, Row) and row.question.names_a_choice(row.output)]
    listings = {_order(question) for question in lettered}
    return len(lettered) > len(rows) / 2 and len(listings) > 1


def _question(example: Example, number: int) -> Question:
    if not isinstance(example, Example):
        raise SelectorError(f"Pool row {number} is not an Example: {example!r:.80}")
    if not isinstance(example.output, str):
        raise SelectorError(f"Pool row {number} has the output {example.output!r:.80}, which is not text.")
    text = checked_text(example.input, f"Pool row {number}")
    return example.question if isinstance(example, Row) else Question.of(text, example.choices)


def _first_copies(rows: Sequence[Example], questions: Sequence[Question]) -> tuple[list[int], dict[int, int], int]:
    """The rows that repeat no earlier one, the row that each other repeats, and how many give another answer."""
    seen, firsts, merged_into, disagreeing = Copies(), [], {}, 0
    kept: dict[tuple[int, Hashable], int] = {}  # by a question's first row, and a proof

    def proofs(first: int, number: int) -> list[tuple[int, Hashable]]:
        return [(first, proof) for proof in _proofs(questions[number], rows[number])]

    for number, question in enumerate(questions):
        if (first := seen.first(question)) is None:
            seen.add(question, number)
            firsts.append(number)
            continue
        kept |= dict.fromkeys(proofs(first, first), first)
        if (same := next(filter(kept.__contains__, proofs(first, number)), None)) is None:
            kept |= dict.fromkeys(proofs(first, number), number)
            firsts.append(number)
        else:
            stays = merged_into[number] = kept[same]
            disagreeing += question.meaning(rows[number].output) != questions[stays].meaning(rows[stays].output)
    return firsts, merged_into, disagreeing


def _proofs(question: Question, row: Example) -> list[Hashable]:
    """Two rows of one question are merged only where they have the same answer, or the very same text.

    A list may change its order only where the answer is one of its items. `A:` and `B:` may head two speakers.
    """
    answer = row.output.strip()
    proofs: list[Hashable] = [("answer", answer, _order(question))]
    has_speakers = any(f"{letter}:" in question.text.casefold() for letter in list(question.listed or ())[1:2])
    if question.meaning(answer) in question.choices and not has_speakers:
        proofs.append(("choice", question.spelt_out(answer)))
    return [*proofs, ("text", question.text, frozenset(row.choices or ()))]


def _order(question: Question) -> tuple[str, ...]:
    return tuple(map(normal_form, (question.listed or {}).values()))


def check_size(rows: int, size: int | None) -> None:
    if min(rows, size or rows) > MAX_ROWS:
        raise UnsuitableTaskError(f"The pool has {rows:,} rows, over {MAX_ROWS:,}. Pass pool_size=N.")


def checked_text(text: object, owner: str) -> str:
    if not isinstance(text, str):
        raise SelectorError(f"{owner} has the input {text!r:.80}, which is not text.")
    if len(text) > MAX_CHARACTERS:
        raise UnsuitableTaskError(
            f"{owner} has {len(text):,} characters, over {MAX_CHARACTERS:,}. Pass query=TEMPLATE to compare less of it."
        )
    return text


def sample_rows(rows: int, most: int, seed: int) -> list[int]:
    """A seeded sample of row numbers, in order."""
    return sorted(np.random.default_rng(seed).choice(rows, min(rows, most), replace=False).tolist())
