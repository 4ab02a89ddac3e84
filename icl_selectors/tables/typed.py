"""A file's cell as a value of a dataset's column. CSV holds everything as text, and JSON may hold any type."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pyarrow as pa

from icl_selectors.errors import SelectorError
from icl_selectors.tables.names import column_key
from icl_selectors.tables.values import as_json, plain, unpacked

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
_UNLABELLED = -1  # in a dataset's column of classes


@dataclass(frozen=True)
class ColumnType:
    arrow: pa.DataType
    words: Mapping[str, int] = field(default_factory=dict)  # that may stand for a label's number
    classes: int | None = None
    lists_answers: bool = False  # then a single answer needs no brackets

    @property
    def is_text(self) -> bool:
        return _is_text(self.arrow)

    def convert(self, cell: Any) -> Any:
        """None for a missing value. A `SelectorError` says what the column holds."""
        if pa.types.is_integer(self.arrow) and cell not in (None, ""):
            return self._label(cell)
        is_list = isinstance(cell, list) or str(cell).startswith("[")
        return _converted([cell] if self.lists_answers and cell not in (None, "") and not is_list else cell, self.arrow)

    def _label(self, cell: Any) -> int:
        """A number is the label's own, even where a label's word is a number too."""
        if (number := _whole(cell)) is not None and (not self.classes or _UNLABELLED <= number < self.classes):
            return number
        alike = {own for word, own in self.words.items() if column_key(word) == column_key(str(cell))}
        if number is None and (str(cell) in self.words or len(alike) == 1):
            return self.words.get(str(cell), alike.pop())
        numbers = f"whole numbers from 0 to {self.classes - 1}" if self.classes else "whole numbers"
        raise _refusal(cell, f"{numbers}, or the labels {', '.join(self.words):.200}" if self.words else numbers)


def _converted(cell: Any, kind: pa.DataType) -> Any:
    if cell is None or (cell == "" and not _is_text(kind)):
        return None
    if _is_text(kind):
        if isinstance(cell, list | dict):
            raise _refusal(cell, "texts")
        return str(cell)
    if pa.types.is_boolean(kind):
        if (truth := _TRUTHS.get(column_key(str(cell)))) is None:
            raise _refusal(cell, "true or false (or yes or no, or 1 or 0)")
        return truth
    if pa.types.is_integer(kind):
        return ColumnType(kind).convert(cell)
    if pa.types.is_floating(kind):
        for read in (int, float):  # 2 is shown as it was typed
            with suppress(ValueError):
                return plain(read(str(cell)))
        raise _refusal(cell, "numbers such as 1.5")
    if isinstance(kind, pa.BaseExtensionType):  # any JSON, or an array
        return plain(unpacked(cell)) if isinstance(cell, str) else cell
    return _nested(cell, kind) if pa.types.is_nested(kind) else cell


def _nested(cell: Any, kind: pa.DataType) -> Any:
    value = plain(unpacked(cell)) if isinstance(cell, str) else cell
    if pa.types.is_struct(kind):
        kinds = {one.name: one.type for one in kind}
        if not isinstance(value, dict):
            raise _refusal(cell, f"objects with the keys {', '.join(kinds):.200}")
        return {key: _converted(part, kinds[key]) if key in kinds else part for key, part in value.items()}
    items: Sequence[Any] = [_converted(item, kind.value_type) for item in value] if isinstance(value, list) else [None]
    if None in items:
        raise _refusal(cell, 'lists such as ["a", "b"], with no null in them')
    return items


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _whole(cell: Any) -> int | None:
    """pandas writes 1.0 for 1 in a column that has a missing value."""
    with suppress(ArithmeticError, ValueError):
        if abs(number := Decimal(str(cell))) < 2**64 and number == int(number):
            return int(number)
    return None


def _refusal(cell: Any, expected: str) -> SelectorError:
    return SelectorError(f"{as_json(cell):.60} does not fit the task's dataset, which has {expected} there.")
