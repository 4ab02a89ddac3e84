"""What all selectors with an encoder share, and `bert` and `t5`, which add nothing to it."""

from collections.abc import Collection, Iterable
from typing import ClassVar, TypeVar

from more_itertools import chunked
from pydantic import Field
from torch import Tensor

from icl_selectors.encoding.vectors import Vectors, nearest
from icl_selectors.examples import Selection
from icl_selectors.selection.method import Banned, in_one_order
from icl_selectors.selection.options import ENCODER_HELP, EncoderOptions
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import QUERY_BLOCK, BaseSelector

T5 = "google-t5/t5-base"

EncoderOptionsT = TypeVar("EncoderOptionsT", bound=EncoderOptions)


class DenseSelector(BaseSelector[EncoderOptionsT]):
    """Ranks by cosine on the encoder's last layer. A method overrides `_index`, `_query_vectors` or `_rank`."""

    uses_encoder = True
    learns_from_outputs: ClassVar[bool] = False
    _unit_vectors = True  # without them, it ranks by inner product

    def _resolve(self) -> None:
        self.facts["encoder_revision"] = self.encoder.source.revision

    def _learn(self) -> None:
        self._index()

    def _index(self) -> None:
        self.vectors = self.encoder.vectors(self.pool.inputs, unit=self._unit_vectors)

    def _query_vectors(self, queries: list[Query]) -> Tensor:
        return self.encoder.encode(queries, unit=self._unit_vectors)

    @in_one_order
    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return nearest(self.vectors, self._query_vectors(queries), k, banned)


class BertSelector(DenseSelector[EncoderOptions]):
    """Cosine on the last layer of BERT, or of any other encoder."""

    name = "bert"


class T5Options(EncoderOptions):
    encoder: str = Field(T5, min_length=1, description=ENCODER_HELP)


class T5Selector(DenseSelector[T5Options]):
    """Cosine on the last layer of T5's encoder."""

    name = "t5"


def nearest_in_blocks(pool: Vectors, queries: Tensor, k: int, banned: Iterable[Collection[int]]) -> list[Selection]:
    """The nearest rows for thousands of queries, whose scores would not all fit in memory at once."""
    blocks = zip(queries.split(QUERY_BLOCK), chunked(banned, QUERY_BLOCK), strict=True)
    return [found for block, skip in blocks for found in nearest(pool, block, k, skip)]
