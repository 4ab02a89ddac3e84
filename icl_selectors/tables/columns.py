"""A column as the user names it: `text`, the number `2`, or a path such as `messages.0.content` or `answers.*`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.tables.names import AS_ONE_VALUE, first_reading, is_number, position_of, readings, unknown_name
from icl_selectors.tables.table import Layout, Row, Table
from icl_selectors.tables.values import as_json, is_text, unpacked

EVERY_ITEM = "*"
Place = tuple[int | str, ...]  # where in a row a value lies
Found = list[tuple[Place, Any]]


class Column:
    """`heading` is its name, or None where it has only a number or a path."""

    def __init__(self, table: Table, typed: str) -> None:
        self.typed = typed
        self.problem: SelectorError | None = None  # why the path first led nowhere
        if reading := first_reading(table.names, typed):
            name, self._steps = reading
            self._positions = {layout: position_of(layout, name) for layout in table.layouts}
        else:
            name, self._steps = readings(typed)[-1]
            self._positions = _by_number(table, name, typed)
        named = reading and table.has_header and self._steps in ([], [EVERY_ITEM])
        self.heading = re.sub(r"\s*\n\s*", " ", name.strip()) if named else None
        self.is_one_value = typed.endswith(AS_ONE_VALUE) and name != typed

    def find(self, row: Row) -> Found:
        """One value, or none where the row lacks it, or several where the path has a `*`."""
        layout, values = row
        if (position := self._positions[layout]) is None:
            return []
        place, value = (position,), values[position]
        return list(self._follow(place, value, self._steps)) if self._steps else [(place, value)]

    def _follow(self, place: Place, value: Any, steps: Sequence[str]) -> Iterator[tuple[Place, Any]]:
        if not steps:
            yield place, value
            return
        value = unpacked(value) if is_text(value) else value
        step, *rest = steps
        if step == EVERY_ITEM and isinstance(value, list | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._follow((*place, key), item, rest)
        elif step == EVERY_ITEM:  # a single answer, in a column where other rows have lists
            yield from self._follow(place, value, rest)
        elif isinstance(value, list) and is_number(step.removeprefix("-")) and -len(value) <= int(step) < len(value):
            yield from self._follow((*place, int(step) % len(value)), value[int(step)], rest)
        elif isinstance(value, dict) and (reading := first_reading(keys := list(map(str, value)), ".".join(steps))):
            key = list(value)[position_of(keys, reading[0]) or 0]
            yield from self._follow((*place, key), value[key], reading[1])
        elif self.problem is None and value not in (None, ""):
            self.problem = _no_such_step(self.typed, step, value)


def _by_number(table: Table, name: str, typed: str) -> dict[Layout, int | None]:
    """Numbers count along the first header. Below a later one, the column is found by its name."""
    first = table.layouts[0]
    if not table.is_numbered:
        raise unknown_name("column", typed, table.names)
    if not is_number(name):
        hint = "If the file has no header, give the columns by number, from 1."
        raise SelectorError(f"{unknown_name('column', typed, table.names)} {hint}")
    if not 1 <= int(name) <= len(first):
        raise SelectorError(f"there is no column {name}: its columns are numbered from 1 to {len(first)}.")
    position = int(name) - 1
    return {layout: position if layout == first else position_of(layout, first[position]) for layout in table.layouts}


def _no_such_step(typed: str, step: str, value: Any) -> SelectorError:
    if isinstance(value, dict):
        return SelectorError(f"in {typed!r}: {unknown_name('field', step, list(map(str, value)))}")
    hint = " A list takes a number from 0, -1 for its last item, or * for all." if isinstance(value, list) else ""
    return SelectorError(f"in {typed!r}: there is no {step!r} in {as_json(value)!r:.60}.{hint}")
