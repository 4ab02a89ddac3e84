"""Step 2: the rows that a doc must not see."""

from collections.abc import Sequence

from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Banned
from icl_selectors.selection.query import Query


class Exclusions:
    def __init__(self, pool: Pool, options: Options) -> None:
        self._pool, self._drops_twins = pool, options.twins == "drop"

    def identity_of(self, query: Query) -> list[object]:
        """All that this doc's shots can depend on. It loads no model."""
        rows_like = self._pool.rows_like
        return [query.identity(), sorted(rows_like([query.question])), sorted(rows_like(query.never))]

    def banned(self, queries: Sequence[Query]) -> Banned:
        return [self._pool.rows_like([*query.never, *[query.question] * self._drops_twins]) for query in queries]
