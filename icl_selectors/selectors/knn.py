"""Nearest rows under an embedding model, used as its makers declare."""

from typing import Annotated, ClassVar, TypeVar, cast

from pydantic import Field

from icl_selectors.core.precision import Precision
from icl_selectors.encoding.embedder import Embedder
from icl_selectors.encoding.search import best_rows
from icl_selectors.examples import Selection
from icl_selectors.selection.options import ENCODER_HELP, HARMLESS, EncoderOptions, Options, PrecisionOption
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.dense import DenseSelector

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
    options_type: ClassVar[type[Options]] = EmbedderOptions

    @property
    def embedder(self) -> Embedder:
        return cast(Embedder, self.encoder)

    def _open(self, name: str, dtype: Precision | None = None) -> Embedder:
        return Embedder(name, self.options.device, dtype or self.options.dtype, self.options.prefix)

    def _index(self) -> None:
        self.vectors = self.embedder.vectors(self.pool.inputs, unit=self.embedder.measure == "cosine")

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        embedder = self.embedder
        asked = embedder.for_queries().encode(queries, unit=embedder.measure == "cosine")[:, 0]
        return best_rows(self.vectors, lambda _start, block: embedder.similarity(asked, block[:, 0]), k, banned)
