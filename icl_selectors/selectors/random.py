"""The baseline."""

from icl_selectors.examples import Selection
from icl_selectors.selectors.base import Banned, BaseSelector
from icl_selectors.selectors.options import Options


class RandomSelector(BaseSelector[Options]):
    """A seeded draw for each query."""

    name = "random"

    def _rank(self, queries: list[str], k: int, banned: Banned) -> list[Selection]:
        selections = []
        for query, skip in zip(queries, banned, strict=True):
            rows = self.generator(query).choice(len(self.pool), min(len(self.pool), k + len(skip)), replace=False)
            selections.append(Selection(rows.tolist(), [0.0] * len(rows)).without(skip, k))
        return selections
