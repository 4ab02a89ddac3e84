"""The rows that may be a copy of a question: those that show its values, and those that have it with a light edit.

Suspicion is enough here, since such a row is only kept from one doc. Nothing is ever merged by these rules.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from string import digits, punctuation
from typing import Self

import numpy as np
import regex
from more_itertools import chunked

from icl_selectors.text import shared_start

STOCK_PHRASE = 10  # a text that more questions than this have is an instruction, such as "Which is true?"
LENT_STOCK_PHRASE = 100  # the same in rows of another template, which may ask each question in many ways
SHORTEST = 12  # in bytes, so that it suits any script. A shorter text is inside another by chance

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
        is_long = any(map(_is_long, self.shown))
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


# For light edits.
RUN = 4  # characters
SHARED_RUNS = 0.9  # of the shorter text's runs, the share that a copy has
FEWEST_RUNS = 20  # that are not the task's form
MOST_RUNS = 200  # of a longer text, a sample is compared
NEIGHBOURS = 12  # rows that are compared with a question at a time
FORM_ROWS = 5  # what this many of them share is the task's form
TILE = 8  # bytes, which the index reads as one number
MOST_HITS = 2000  # entries of the index that one question reads, which keeps the time linear

Wording = tuple[str, ...]  # the values that a row shows, without case, spaces or the template's words


class EditedCopies:
    """Finds a question's copies with a serial number, a tag, an instruction or a typo, by their wording alone.

    Each row is cut into tiles. A copy has most of them, so a question looks up its own rarest ones.
    """

    def __init__(self, rows: Sequence[Wording]) -> None:
        self._rows = rows
        self._found: dict[Wording, list[Wording]] = {}  # since a run asks about each doc several times
        tiled = [_tiled(_encoded(row)) for row in self._rows]
        tiles = np.frombuffer(b"".join(tiled), np.uint64)
        order = np.argsort(tiles, kind="stable")
        owners = np.repeat(np.arange(len(tiled), dtype=np.int32), [len(one) // TILE for one in tiled])
        self._tiles, self._owners = tiles[order], owners[order]

    def of(self, question: Wording) -> list[Wording]:
        if question not in self._found:
            self._found[question] = list(self._copies(question))
        return self._found[question]

    def _copies(self, question: Wording) -> Iterator[Wording]:
        form = None
        for batch in chunked(self._nearest(question), NEIGHBOURS):
            form = form or _Form(question, batch, min(FORM_ROWS, max(2, len(self._rows))))
            if not (copies := list(filter(form.is_copy, batch))):
                return
            yield from copies

    def _nearest(self, question: Wording) -> Iterator[Wording]:
        """The rows that have one of its tiles. Those with the most and the rarest come first."""
        text = _encoded(question)
        windows = np.unique(np.ndarray(max(0, len(text) - TILE + 1), np.uint64, text, strides=1))
        starts = np.searchsorted(self._tiles, windows)
        counts = np.searchsorted(self._tiles, windows, side="right") - starts
        rarest = np.argsort(counts, kind="stable")
        starts, counts = starts[rarest], counts[rarest]
        before = np.cumsum(counts) - counts
        taken = np.clip(MOST_HITS - before, 0, counts)
        hits = self._owners[np.repeat(starts - before, taken) + np.arange(taken.sum())]
        rows, row_of_hit = np.unique(hits, return_inverse=True)
        scores = np.bincount(row_of_hit, np.log1p(len(self._rows) / np.repeat(counts, taken)))
        return (self._rows[row] for row in rows[np.argsort(-scores, kind="stable")])


# A run reads its pool before and after merging duplicates. Both have the same wordings, and so share one index.
indexed = functools.lru_cache(maxsize=1)(EditedCopies)


def _encoded(row: Wording) -> bytes:
    return "\n".join(row).encode(errors="replace")


def _tiled(text: bytes) -> bytes:
    """The last tile overlaps the one before it, where the length asks for that."""
    rest = len(text) % TILE
    if len(text) < TILE:
        return b""
    return text[:-rest] + text[-TILE:] if rest else text


class _Form:
    """Compares rows with a question, leaving out what at least `fewest` of its neighbours share.

    That is the form of its task. So rows that are all one long sentence with other numbers in it are no copies.
    """

    def __init__(self, question: Wording, neighbours: Sequence[Wording], fewest: int) -> None:
        self._question = question
        texts = [self._texts(row)[1] for row in neighbours]
        self._is_form = functools.cache(lambda run: sum(run in text for text in texts) >= fewest)
        texts_and_question = [*texts, self._texts(neighbours[0])[0]] if len(texts) >= FORM_ROWS else []
        self._head = shared_start(texts_and_question)
        self._tail = shared_start([text[::-1] for text in texts_and_question])[::-1]

    def _texts(self, row: Wording) -> list[str]:
        """The question's and the row's. A passage that both have must not hide that they ask different things."""
        if len(row) == len(self._question) == 1:
            return [*self._question, *row]
        sides = (self._question, row), (row, self._question)
        apart = ["\n".join(value for value in own if value not in other) for own, other in sides]
        return apart if all(map(_is_long, apart)) else ["\n".join(self._question), "\n".join(row)]

    def is_copy(self, row: Wording) -> bool:
        """The edit may lie around the whole text, or inside the start and the end that all neighbours share."""
        texts = self._texts(row)
        bare = [text.removeprefix(self._head).removesuffix(self._tail) for text in texts]
        return self._is_edited(*sorted(texts, key=len)) or (bare != texts and self._is_edited(*sorted(bare, key=len)))

    def _is_edited(self, short: str, long: str) -> bool:
        if not _is_long(short) or 2 * len(short) < len(long):
            return False
        if _is_inside(short, long) or _lacks_one_letter(short, long):
            return True
        unnumbered = short.lstrip(digits + punctuation)  # the two may have different serial numbers
        if unnumbered in long and len(set(self._own(_runs(unnumbered)))) >= FEWEST_RUNS / 2:
            return True
        if not _mostly_in(runs := _runs(short), long):
            return False
        return len(set(own := self._own(runs))) >= FEWEST_RUNS and _mostly_in(own, long)

    def _own(self, runs: list[str]) -> list[str]:
        return [run for run in runs if not self._is_form(run)]


def _runs(text: str) -> list[str]:
    return [text[start : start + RUN] for start in range(0, len(text) - RUN + 1, 1 + len(text) // MOST_RUNS)]


def _is_long(text: str) -> bool:
    return len(text[:SHORTEST].encode(errors="replace")) >= SHORTEST


def _is_inside(short: str, long: str) -> bool:
    """A number is not inside a longer one."""
    before, found, after = long.partition(short)
    cuts = before[-1:] + short[0], short[-1] + after[:1]
    return bool(found) and not any(len(cut) == 2 and cut.isdigit() for cut in cuts)


def _lacks_one_letter(short: str, long: str) -> bool:
    if len(long) != len(short) + 1:
        return False
    place = len(shared_start([short, long]))
    return long[place].isalpha() and short[place:] == long[place + 1 :]


def _mostly_in(runs: Sequence[str], text: str) -> bool:
    allowed = len(runs) - round(SHARED_RUNS * len(runs))
    missing = (run for run in runs if run not in text)
    return next(islice(missing, allowed, None), None) is None
