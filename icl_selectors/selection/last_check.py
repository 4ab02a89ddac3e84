"""The last look at a doc's final shots, in case the rule for copies, a method or a stage has let the doc through.

It shares no code with that rule, so that no fault can blind both. It stops the run, so it takes only plain proof.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from icl_selectors.core.plural import counted
from icl_selectors.errors import SelectorError, log

SHORTEST_PROOF = 16  # bytes of a value
MOST_HOLDERS = 10  # a value that more pool rows have proves nothing
COMPARED_DOCS = 50


class Shown(NamedTuple):
    """A doc or a shot, as the model gets it."""

    text: str
    choices: Sequence[str] = ()
    frame: str = ""  # its description, and whatever else stands around the text
    row: object = ()  # the data that it was written from


class LastCheck:
    """`doc` and `shot` give them by position. With an `excuse`, such as "twins=keep", a find is only counted."""

    def __init__(
        self, owner: str, doc: Callable[[int], Shown], docs: int, shot: Callable[[int], Shown], rows: int, excuse: str
    ) -> None:
        self._owner, self._excuse, self._docs, self._rows = owner, excuse, docs, rows
        self._doc, self._shot = doc, shot
        self._read_shot = functools.lru_cache(maxsize=4096)(lambda position: _Read(shot(position)))
        self.docs_found: set[int] = set()

    def check(self, position: int, shots: Iterable[int]) -> None:
        doc = _Read(self._doc(position))
        if (copy := next((shot for shot in shots if self._repeats(doc, self._read_shot(shot))), None)) is None:
            return
        if not self._excuse:
            raise SelectorError(
                f"{self._owner}: doc {position} would be shown its own question with an answer, in the shot "
                f"{self._shot(copy).text!r:.200}. The guards should have kept it away, so please report this. "
                "Take that row out of the pool, or accept it with twins=keep."
            )
        self.docs_found.add(position)

    def warn(self) -> None:
        """Once every doc is checked."""
        if self.docs_found:
            log.warning(
                f"{self._owner}: because of {self._excuse}, the shots show {counted(len(self.docs_found), 'doc')} a "
                f"copy of their own question. The first is doc {min(self.docs_found)}."
            )

    def _repeats(self, doc: "_Read", shot: "_Read") -> bool:
        if doc.choices and shot.choices and doc.text == shot.text and doc.choices != shot.choices:
            return False
        if (doc.text, doc.frame) == (shot.text, shot.frame):
            return True
        # Or the shot has and shows all the doc's values, and the rest of the doc is only its template.
        return (
            doc.values <= shot.values
            and any(len(one.encode(errors="replace")) >= SHORTEST_PROOF and self._is_rare(one) for one in doc.values)
            and (_words(doc.whole) - _words(" ".join(doc.values))).keys() <= self._template_words
        )

    def _is_rare(self, value: str) -> bool:
        return self._holders[value] <= MOST_HOLDERS

    @functools.cached_property
    def _holders(self) -> Counter[str]:
        return Counter(value for row in range(self._rows) for value in _Read(self._shot(row)).values)

    @functools.cached_property
    def _template_words(self) -> set[str]:
        """Those that all docs have. One doc cannot tell."""
        spread = range(0, self._docs, max(1, self._docs // COMPARED_DOCS))
        texts = {_Read(self._doc(position)).whole for position in spread}
        return set.intersection(*(set(_words(text)) for text in texts)) if len(texts) > 1 else set()


class _Read:
    def __init__(self, shown: Shown) -> None:
        self.text, self.frame = _plain(shown.text), shown.frame
        self.choices = {_plain(choice) for choice in shown.choices}
        self.whole = " ".join([self.text, *sorted(self.choices)])
        self.values = {value for value in map(_plain, _texts(shown.row)) if len(value) > 1 and value in self.whole}


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+|\S", text))


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, dict | list | tuple):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _texts(part)
    elif isinstance(data, str):
        yield data
