"""`same=FIELD` and `other=FIELD`: the pool's rows by their value in one field."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from icl_selectors import cache
from icl_selectors.encoding.banned import Mask
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.query import Query

FEWEST_ROWS = 8  # below this, a pattern among the gold answers may well be chance


def group_of(value: object) -> str:
    """Without case and spacing, and with 7, 7.0 and "7" alike, since a pool may come from a file. No value is ""."""
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)
    elif isinstance(value, float):
        value = None if np.isnan(value) else int(value) if value.is_integer() else value
    return "" if value is None else " ".join(str(value).casefold().split())


def renames_answers(pairs: Sequence[tuple[str, str]], rows_a_value: int = 4) -> bool:
    """Of rows' values and answers. As `label_text` does beside `label`, each of a few values goes with one answer.

    An id that a question shares with its rewordings has fewer rows, and is what `other=` is for.
    """
    values, golds = ({pair[side] for pair in pairs} for side in (0, 1))
    return len(pairs) >= FEWEST_ROWS and 1 < len(values) == len(golds) == len(set(pairs)) <= len(pairs) / rows_a_value


class Groups:
    """A row is in the groups of the duplicates that were merged into it too."""

    def __init__(self, option: str, field: str, pool: Pool, context: FitContext) -> None:
        self.field, self.asked, self._by_items = field, f"{option}={field}", option == "other"
        if (values := (context.fields or {}).get(field)) is None or len(values) != len(pool.given):
            raise SelectorError(
                f"{self.asked} needs that field of each pool row. Pass FitContext(fields={{{field!r}: values}})."
            )
        row_of = {number: row for row, number in enumerate(pool.ids)}
        row_of |= {number: row_of[first] for number, first in pool.merged_into.items() if first in row_of}
        rows: dict[str, list[int]] = defaultdict(list)
        for number, row in row_of.items():
            for group in self._groups(values[number]):
                rows[group].append(row)
        wholes = dict.fromkeys(["", *(group_of(values[number]) for number in row_of)])
        self.names = {name: place for place, name in enumerate(wholes)}
        self._rows, self._size = {group: np.array(own) for group, own in rows.items()}, len(pool)
        self.unknown: Mask = ~self._mask(self._rows.keys() - {""})
        if self.unknown.all():
            raise UnsuitableTaskError(f"{self.asked}: no row of the pool has a value in that field.")

    def identity(self) -> str:
        return cache.digest(list(self.names), [(group, rows.tolist()) for group, rows in self._rows.items()])

    def of(self, query: Query) -> str:
        return group_of(self._value(query))

    def _value(self, query: Query) -> object:
        if self.field not in query.fields:
            raise SelectorError(
                f"{self.asked} needs that field of the query {query!r:.80}. Ask for a doc, or for "
                f"Query(text, fields={{{self.field!r}: value}})."
            )
        return query.fields[self.field]

    def rows_of(self, query: Query) -> Mask:
        return self._mask(self._groups(self._value(query)))

    def may_share(self, queries: Iterable[Query]) -> Mask:
        """The rows of their groups, and those that have no value and so could be of any."""
        return self.unknown | self._mask({group for query in queries for group in self._groups(self._value(query))})

    def _groups(self, value: object) -> list[str]:
        """Under `other`, two lists that have an item in common share a group, as two sets of sources do."""
        items = value if self._by_items and isinstance(value, list | tuple) else ()
        return [group_of(value), *filter(None, map(group_of, items))]

    def _mask(self, groups: Iterable[str]) -> Mask:
        mask = np.zeros(self._size, np.bool_)
        for group in filter(self._rows.__contains__, groups):
            mask[self._rows[group]] = True
        return mask
