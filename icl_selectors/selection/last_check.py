"""The last look at a doc's final shots, in case the rule for copies, a method or a stage has let the doc through.

It shares no code with that rule, so that no fault can blind both. It stops the run, so it takes only plain proof.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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


class Texts(NamedTuple):
    """Docs, or pool rows as shots, each read when it is needed."""

    size: int
    at: Callable[[int], Shown]


class LastCheck:
    """With an `excuse` a copy is only counted, as are those `known` to the rule, so that a run gives one count."""

    def __init__(
        self, owner: str, docs: Texts, pool: Texts, excuse: str = "", known: Callable[[int], set[int]] | None = None
    ) -> None:
        self._owner, self._docs, self._pool, self._excuse, self._known = owner, docs, pool, excuse, known
        self._shot = functools.lru_cache(maxsize=4096)(lambda position: _Read(pool.at(position)))
        self._found: set[int] = set()

    def check(self, position: int, shots: Sequence[int]) -> None:
        doc = _Read(self._docs.at(position))
        copy = next((shot for shot in shots if self._repeats(doc, self._shot(shot))), None)
        if copy is not None and not self._excuse:
            raise SelectorError(
                f"{self._owner}: doc {position} would be shown its own question with an answer, in the shot "
                f"{self._pool.at(copy).text!r:.200}. The guards against copies missed it, so please report this. "
                "Take that row out of the pool, or accept it with twins=keep."
            )
        if copy is not None or (self._excuse and self._known and not self._known(position).isdisjoint(shots)):
            self._found.add(position)

    def warn(self) -> None:
        """Once every doc is checked."""
        if self._found:
            log.warning(
                f"{self._owner}: {self._excuse} shows {counted(len(self._found), 'doc')} a copy of their own "
                f"question. The first is doc {min(self._found)}."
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
            and (doc.frame == shot.frame or self._texts_tell_docs_apart)
        )

    def _is_rare(self, value: str) -> bool:
        return self._holders[value] <= MOST_HOLDERS

    @functools.cached_property
    def _holders(self) -> Counter[str]:
        return Counter(value for row in range(self._pool.size) for value in _Read(self._pool.at(row)).values)

    @functools.cached_property
    def _some_docs(self) -> list[str]:
        spread = range(0, self._docs.size, max(1, self._docs.size // COMPARED_DOCS))
        return [_Read(self._docs.at(position)).whole for position in spread]

    @property
    def _texts_tell_docs_apart(self) -> bool:
        """Where they do not, the question itself is in the description or the answer's prefix."""
        return 2 * len(set(self._some_docs)) > len(self._some_docs)

    @functools.cached_property
    def _template_words(self) -> set[str]:
        """Those that all docs have. One doc cannot tell."""
        texts = set(self._some_docs)
        return set.intersection(*(set(_words(text)) for text in texts)) if len(texts) > 1 else set()


def excuse_for(twins: str, *, replayed: bool) -> str:
    """What lets a run show a doc its copy, if anything does."""
    return "the replay" if replayed else "twins=keep" if twins == "keep" else ""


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
