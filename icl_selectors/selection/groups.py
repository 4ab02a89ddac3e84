"""`same=FIELD` and `other=FIELD`: the pool's rows by their value in one field."""

import json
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
    def __init__(self, option: str, field: str, pool: Pool, context: FitContext) -> None:
        self.field, self.asked = field, f"{option}={field}"
        if (values := (context.fields or {}).get(field)) is None or len(values) != len(pool.given):
            raise SelectorError(
                f"{self.asked} needs that field of each pool row. Pass FitContext(fields={{{field!r}: values}})."
            )
        self.names: dict[str, int] = {"": 0}
        self._codes = np.array([self.names.setdefault(group_of(values[row]), len(self.names)) for row in pool.ids])
        self._codes = self._codes.astype(np.int32)
        self.unknown: Mask = self._codes == 0
        if self.unknown.all():
            raise UnsuitableTaskError(f"{self.asked}: no row of the pool has a value in that field.")

    def identity(self) -> str:
        return cache.digest(list(self.names), self._codes.tolist())

    def of(self, query: Query) -> str:
        if self.field not in query.fields:
            raise SelectorError(
                f"{self.asked} needs that field of the query {query!r:.80}. Ask for a doc, or for "
                f"Query(text, fields={{{self.field!r}: value}})."
            )
        return group_of(query.fields[self.field])

    def rows_of(self, group: str) -> Mask:
        return self._codes == self.names.get(group, -1)

    def may_share(self, groups: Iterable[str]) -> Mask:
        """The rows of these groups, and those that have no value and so could be of any."""
        wanted = np.zeros(len(self.names), np.bool_)
        wanted[[0, *(self.names.get(group, 0) for group in groups)]] = True
        return wanted[self._codes]
