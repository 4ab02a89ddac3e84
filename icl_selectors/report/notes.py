"""Notes that merge, so that a suite of 57 tasks does not say one thing 57 times."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from icl_selectors.report.labels import listed

_LISTS = ("tasks", "models", "selectors", "cells", "files")


class Note(str):
    """A sentence with blanks. Notes that differ only in those named in _LISTS become one, which lists their values."""

    template: str
    blanks: dict[str, object]

    def __new__(cls, template: str, **blanks: object) -> Self:
        note = super().__new__(cls, template.format(**blanks))
        note.template, note.blanks = template, blanks
        return note


def merged(notes: Iterable[str]) -> list[str]:
    alike: dict[tuple[object, ...], list[Note]] = defaultdict(list)
    for given in notes:
        note = given if isinstance(given, Note) else Note("{text}", text=given)
        alike[note.template, *(value for name, value in note.blanks.items() if name not in _LISTS)].append(note)
    return [_as_one(same) for same in alike.values()]


def _as_one(notes: list[Note]) -> str:
    first = notes[0]
    lists = {name: listed(str(note.blanks[name]) for note in notes) for name in first.blanks if name in _LISTS}
    return first.template.format(**first.blanks | lists)
