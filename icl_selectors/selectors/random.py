"""The baseline."""

from icl_selectors.encoding.banned import split
from icl_selectors.examples import Selection
from icl_selectors.selection.options import Options
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned, BaseSelector


class RandomSelector(BaseSelector[Options]):
    """A seeded draw for each query."""

    name = "random"
    learns_from_outputs = False

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        selections = []
        for query, skip in zip(queries, banned, strict=True):
            rows = self.generator(query).choice(len(self.pool), min(len(self.pool), k + len(skip)), replace=False)
            mask, own = split(skip)
            rows = rows if mask is None else rows[~mask[rows]][: k + len(own)]
            selections.append(Selection(rows.tolist(), [0.0] * len(rows)).without(own, k))
        return selections
