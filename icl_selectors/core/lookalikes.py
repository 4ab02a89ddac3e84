"""The rows that may be a copy of a question, known by the values that fill a template and not by the template.

Suspicion is enough here, since a lookalike is only kept from one doc. Nothing is ever merged by this rule.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import regex

STOCK_PHRASE = 10  # a text that more questions than this have is an instruction, such as "Which is true?"
LENT_STOCK_PHRASE = 100  # the same in rows of another template, which may ask each question in many ways
SHORTEST_PART = 12  # in bytes, so that it suits any script. A shorter text is inside another by chance

# Phrases end at lines, quotes and the marks of prose, but not inside a number. A list's heading, such as "β)" or
# "ii)", begins one, and a bracket is one.
_PHRASE_END = regex.compile(
    r"""(?V1)(?!\.\d|(?<=\d)(?:!|[,:]\d))[\n\t\p{Term}\p{QMark}[\p{Po}--\p{ASCII}]]+
    | ([\p{Ps}\p{Pe}\p{dt=Circle}|]) | \s(?=(?:\X|[ivx]{2,4}|[IVX]{2,4})[[\p{Pe}\p{Term}]--[,;]]\ *\w)""",
    regex.VERBOSE,
)
_UNSEEN = regex.compile(r"(?V1)\p{Default_Ignorable_Code_Point}|(?<=\p{L}\p{M}*)[\p{Mn}&&\p{Diacritic}]")
_DASH = regex.compile(r"\p{Dash}")
_WORDS_ONLY = re.compile(r"[\w -]*", re.ASCII)
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\s+(?=\d)")


def _phrases(value: str) -> list[str]:
    """Without case, accents and spaces. Upper case comes first, since it joins the dotted and the dotless i."""
    pieces = [value] if _WORDS_ONLY.fullmatch(value) else filter(None, _PHRASE_END.split(value))
    if not value.isascii():
        pieces = [_DASH.sub("-", _UNSEEN.sub("", unicodedata.normalize("NFKD", piece))) for piece in pieces]
    return [phrase for piece in pieces if (phrase := _unspaced(piece.upper().casefold()))]


def _unspaced(text: str) -> str:
    """Two numbers stay two."""
    return " ".join(["".join(part.split()) for part in _BETWEEN_DIGITS.split(text)])


def _joined(phrases: list[str]) -> str:
    return phrases[0] if len(phrases) == 1 else _unspaced(" ".join(phrases))


@dataclass(frozen=True, slots=True)
class Values:
    """What fills a row's question, in no order."""

    shown: tuple[str, ...] = ()
    phrases: tuple[str, ...] = ()  # of those, so that a list inside one value has no order either
    setting: tuple[str, ...] = ()  # shown too, but a copy may have another: a genre, an instruction
    template: str = ""  # tells the rows of one template from another's, where it is known
    columns: tuple[str, ...] = ()  # the row's other values, by which another template may show it

    @classmethod
    def of(
        cls, shown: Iterable[str], setting: Iterable[str] = (), template: str = "", columns: Iterable[str] = ()
    ) -> Self:
        split = list(filter(None, map(_phrases, shown)))
        phrases = sorted(chain.from_iterable(split))
        others = sorted(map(_joined, filter(None, map(_phrases, columns))))
        return cls(tuple(sorted(map(_joined, split))), tuple(phrases), tuple(setting), template, tuple(others))

    def texts(self) -> set[str]:
        return {*self.shown, *self.phrases, *self.columns}

    def is_foreign_to(self, other: "Values") -> bool:
        return self.template != other.template and bool(self.template and other.template)

    def is_within(self, other: "Values") -> bool:
        """Whether the other row has all that this one shows."""
        if self.phrases == other.phrases or self.shown == other.shown:
            return bool(self.shown)
        is_long = any(len(value.encode(errors="replace")) >= SHORTEST_PART for value in self.shown)
        if not self.is_foreign_to(other):
            return (is_long or len(self.shown) == 1) and Counter(self.shown) <= Counter(other.shown)
        in_columns = Counter(self.shown) <= Counter(other.shown) | Counter(other.columns)
        return (bool(self.shown) and in_columns) or (is_long and Counter(self.phrases) <= Counter(other.phrases))


class Lookalikes:
    """A row is compared with a question only where they share a text that few rows have, which keeps this linear."""

    def __init__(self, rows: Iterable[Values]) -> None:
        self._rows: dict[Values, list[int]] = {}
        self._holders: dict[str, list[Values]] = {}
        for row, values in enumerate(rows):
            if values.shown:
                self._rows.setdefault(values, []).append(row)
        for values in self._rows:
            for key in values.texts():
                if len(holders := self._holders.setdefault(key, [])) <= LENT_STOCK_PHRASE:
                    holders.append(values)

    def of(self, values: Values) -> Iterator[int]:
        for other in {values, *self._suspects(values)}:
            if values.is_within(other) or other.is_within(values):
                yield from self._rows.get(other, ())

    def _suspects(self, values: Values) -> Iterator[Values]:
        for key in values.texts():
            holders = self._holders.get(key, ())
            if len(holders) <= STOCK_PHRASE:
                yield from holders
            elif len(holders) <= LENT_STOCK_PHRASE and key in values.shown:
                yield from filter(values.is_foreign_to, holders)
