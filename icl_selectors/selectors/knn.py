"""Nearest rows under an embedding model, used as its makers declare.

`hybrid` joins them with those of `bm25` by reciprocal rank fusion (Cormack, Clarke and Buettcher 2009).
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, TypeVar, cast

from pydantic import Field

from icl_selectors.encoding.banned import of_any_label
from icl_selectors.encoding.lexical import BM25Index
from icl_selectors.encoding.sentence_models import Embedder
from icl_selectors.encoding.vectors import best_rows
from icl_selectors.examples import Selection
from icl_selectors.selection.method import Banned, in_one_order
from icl_selectors.selection.options import ENCODER_HELP, HARMLESS, EncoderOptions, PrecisionOption
from icl_selectors.selection.query import Query
from icl_selectors.selectors.bm25 import BM25Options
from icl_selectors.selectors.dense import DenseSelector
from icl_selectors.settings.models import Precision

MPNET = "sentence-transformers/all-mpnet-base-v2"


class EmbedderOptions(EncoderOptions):
    encoder: str = Field(MPNET, min_length=1, description=ENCODER_HELP)
    dtype: PrecisionOption = Field(
        "float32", description="precision; float32 gives sentence-transformers' own scores, and auto is the fastest"
    )
    prefix: Annotated[str | None, HARMLESS] = Field(
        None, description="put before every text in place of the model's prompts; E5: 'query: '"
    )


EmbedderOptionsT = TypeVar("EmbedderOptionsT", bound=EmbedderOptions)


class KNNSelector(DenseSelector[EmbedderOptionsT]):
    """The nearest rows by a sentence-transformers model, with its own pooling, prompts and length limit."""

    name = "knn"

    @property
    def embedder(self) -> Embedder:
        return cast(Embedder, self.encoder)

    def _open(self, name: str, dtype: Precision | None = None) -> Embedder:
        return Embedder(name, self.options.device, dtype or self.options.dtype, self.options.prefix)

    def _index(self) -> None:
        self.vectors = self.embedder.vectors(self.pool.inputs, unit=self.embedder.measure == "cosine")

    @in_one_order
    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        embedder = self.embedder
        asked = embedder.for_queries().encode(queries, unit=embedder.measure == "cosine")[:, 0]
        return best_rows(self.vectors, lambda _start, block: embedder.similarity(asked, block[:, 0]), k, banned)


class HybridOptions(EmbedderOptions, BM25Options):
    shortlist: int = Field(100, ge=1, le=5000, description="fuse this many of each method's best rows")
    rank_constant: int = Field(60, ge=0, description="a row earns 1 / (this + its rank) from each method")


class HybridSelector(KNNSelector[HybridOptions]):
    """Rows that rank high both by meaning (knn) and by shared words (bm25)."""

    name = "hybrid"

    def _index(self) -> None:
        super()._index()
        self._words = BM25Index(self.pool.inputs, self.options.k1, self.options.b)

    @in_one_order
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
        # Rows that are on neither shortlist follow in order of nearness.
        rest = [Selection(near.ids, [0.0] * len(near.ids)) for near in super()._rank(queries, k, banned)]
        return [ranked.followed_by(near).without((), k) for ranked, near in zip(fused, rest, strict=True)]


def fuse(rankings: Iterable[list[int]], constant: int) -> Selection:
    earned: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, row in enumerate(ranking, 1):
            earned[row] += 1 / (constant + rank)
    rows = sorted(earned, key=lambda row: (-earned[row], row))
    return Selection(rows, [earned[row] for row in rows])
