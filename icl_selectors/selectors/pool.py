"""The rows that a selector chooses from: the first of each distinct input, or a seeded sample of those."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from icl_selectors import cache
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.examples import Example, input_key

MAX_ROWS = 5_000_000
MAX_CHARACTERS = 2_000_000


class Pool:
    """A *row* is a position here. An *id* is a position in the examples that were given."""

    def __init__(self, given: Sequence[Example], size: int | None, seed: int) -> None:
        if not len(given):
            raise UnsuitableTaskError("There is no pool to choose shots from: it has no rows.")
        check_size(len(given), size)
        first: dict[str, int] = {}
        for number, example in enumerate(given):
            if not isinstance(example, Example):
                raise SelectorError(f"Pool row {number} is not an Example: {example!r:.80}")
            if not isinstance(example.output, str):
                raise SelectorError(f"Pool row {number} has the output {example.output!r:.80}, which is not text.")
            first.setdefault(input_key(checked_text(example.input, f"Pool row {number}")), number)
        distinct = list(first.items())
        if size is not None and size < len(distinct):
            distinct = [distinct[row] for row in sample_rows(len(distinct), size, seed)]
        self.ids = [number for _, number in distinct]
        self.examples = [given[number] for number in self.ids]
        self.inputs = [example.input for example in self.examples]
        self._rows = {key: row for row, (key, _) in enumerate(distinct)}

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def digest(self) -> str:
        return cache.digest(self.ids, [(row.input, row.output, list(row.choices or ())) for row in self.examples])

    def rows_like(self, texts: Collection[str]) -> set[int]:
        """The rows whose input is one of these, ignoring case and spacing."""
        return {row for text in texts if (row := self._rows.get(input_key(text))) is not None}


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
