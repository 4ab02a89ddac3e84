"""What the reader of each format gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from icl_selectors.tables.names import column_key

Layout = tuple[str, ...]  # the names of a row's values
Row = tuple[Layout, Sequence[Any]]


def numbered(width: int) -> Layout:
    """Of rows that have no header."""
    return tuple(str(number + 1) for number in range(width))


@dataclass
class Table:
    """Each row has its own layout, since files that were put together may order or spell their columns differently."""

    rows: list[Row]
    delimited: bool = False  # then every value is text
    has_header: bool = True
    notes: list[str] = field(default_factory=list)  # what the user should know about how it was read

    @property
    def is_numbered(self) -> bool:
        return self.delimited or not self.has_header

    @cached_property
    def layouts(self) -> list[Layout]:
        return list(dict.fromkeys(layout for layout, _ in self.rows))

    @cached_property
    def names(self) -> list[str]:
        """The first row's, then those that only later rows have."""
        names: list[str] = []
        known: set[str] = set()
        for layout in self.layouts:
            names += [name for name in layout if column_key(name) not in known]
            known.update(map(column_key, layout))
        return names
