"""Tells class labels from answers such as 2 or C, which only point to one of a row's own options."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, product
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.harness.protocols import Doc
from icl_selectors.harness.tasks.queries import probes
from icl_selectors.tables.names import is_number
from icl_selectors.tables.values import unpacked

_HEADED_LINE = re.compile(r"^\W*(?P<name>[\w ]{0,20}?)(?P<mark>\d+|\w) ?[.:)\]：、）] *(?P<option>\S.*)", re.MULTILINE)
# Two numbered texts with the answers 0 and 1 are as often a pair to compare. Only their name can tell.
_NAMES_OPTIONS = re.compile(r"(?i)choice|^op|sol|ending|answer|alternative|candidate")


def are_positions(rows: Sequence[tuple[Doc, str, str]]) -> bool:
    """For each row's doc, question and answer.

    The answers count up as 0, 1, 2 or A, B, C do, and most rows show a question of their own and no more options than
    there are answers. The options are a list in the doc, lines whose headings count up, or the parts of one cell,
    and they differ by row.
    """
    marks = sorted({_mark(answer) for _, _, answer in rows}, key=lambda mark: (len(mark), mark))
    if len(marks) < 2 or not _count_up(marks):
        return False
    probed = probes(rows)
    found = [(text, next(_options(doc, text, marks), []), _mark(answer)) for doc, text, answer in probed]
    if any(0 < len(own) <= marks.index(answer) for _, own, answer in found):  # it points past the end of the list
        return False
    listed = [(text, own) for text, own, _ in found if own]
    questions = {re.sub("|".join(map(re.escape, sorted(own, key=len)[::-1])), "", text) for text, own in listed}
    return 2 * len(listed) > len(probed) and len(questions) > 1 and len({tuple(own) for _, own in listed}) > 1


def _mark(answer: str) -> str:
    return answer.strip(" \n()[].")


def _count_up(marks: Sequence[str]) -> bool:
    numbers = [int(mark) if is_number(mark) else ord(mark) if len(mark) == 1 else None for mark in marks]
    return numbers[0] is not None and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _options(doc: Doc, text: str, marks: list[str]) -> Iterator[list[str]]:
    for items in _lists(list(doc.values())):
        options = list(map(str, items))
        if 2 <= len(options) <= len(marks) and all(option in text for option in options) and not _count_up(options):
            yield options
    for name, group in groupby(_HEADED_LINE.finditer(text), key=lambda line: line["name"]):
        own, options = map(list, zip(*((line["mark"], line["option"]) for line in group), strict=True))
        is_plain = len(marks) > 2 or not name or _NAMES_OPTIONS.search(name)
        if len(own) == len(marks) and _count_up(own) and is_plain:
            yield options
    for value, separator in product(doc.values(), "|;"):
        options = [part.strip() for part in value.split(separator)] if isinstance(value, str) else []
        if len(options) == len(marks) > 2 and value in text:
            yield options


def _lists(values: Sequence[Any]) -> Iterator[list[Any]]:
    """Those among the values, inside their objects, or spelt out in a text, as `new-task` keeps one."""
    for value in values:
        with suppress(SelectorError):
            value = unpacked(value) if isinstance(value, str) else value
        if isinstance(value, dict):
            yield from _lists(list(value.values()))
        elif isinstance(value, list):
            yield value
