"""Reciprocal rank fusion (Cormack, Clarke and Buettcher 2009) of `knn` and `bm25`."""

from collections import defaultdict
from collections.abc import Iterable

from pydantic import Field

from icl_selectors.encoding.banned import of_any_label
from icl_selectors.encoding.lexical import BM25Index
from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.bm25 import BM25Options
from icl_selectors.selectors.knn import EmbedderOptions, KNNSelector


class HybridOptions(EmbedderOptions, BM25Options):
    shortlist: int = Field(100, ge=1, le=5000, description="fuse this many of each method's best rows")
    rank_constant: int = Field(60, ge=0, description="a row earns 1 / (this + its rank) from each method")


class HybridSelector(KNNSelector[HybridOptions]):
    """Rows that rank high both by meaning (knn) and by shared words (bm25)."""

    name = "hybrid"
    options_type = HybridOptions

    def _index(self) -> None:
        super()._index()
        self._words = BM25Index(self.pool.inputs, self.options.k1, self.options.b)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        # Under balance, ranks are still those among all labels. Or else each label's best row would score the same.
        own_bans, size = list(map(of_any_label, banned)), self.options.shortlist
        fused = []
        for query, near, own, skip in zip(
            queries, super()._rank(queries, size, own_bans), own_bans, banned, strict=True
        ):
            lexical = self._words.best(query, size, own)
            sharing_a_word = [row for row, score in zip(lexical.ids, lexical.scores, strict=True) if score > 0]
            fused.append(fuse([near.ids, sharing_a_word], self.options.rank_constant).without(skip, k))
        if all(len(ranked.ids) == k for ranked in fused):
            return fused
        return [_filled(ranked, near, k) for ranked, near in zip(fused, super()._rank(queries, k, banned), strict=True)]


def fuse(rankings: Iterable[list[int]], constant: int) -> Selection:
    earned: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, row in enumerate(ranking, 1):
            earned[row] += 1 / (constant + rank)
    rows = sorted(earned, key=lambda row: (-earned[row], row))
    return Selection(rows, [earned[row] for row in rows])


def _filled(fused: Selection, near: Selection, k: int) -> Selection:
    """Rows that are on neither shortlist follow in order of nearness."""
    rest = near.without(set(fused.ids), k - len(fused.ids)).ids
    return Selection(fused.ids + rest, fused.scores + [0.0] * len(rest))
