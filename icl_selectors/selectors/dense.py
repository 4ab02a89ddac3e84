"""What all selectors with an encoder share."""

from typing import ClassVar, TypeVar

from icl_selectors.encoding.search import nearest
from icl_selectors.examples import Selection
from icl_selectors.selection.options import EncoderOptions, Options
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned, BaseSelector

T5 = "google-t5/t5-base"

EncoderOptionsT = TypeVar("EncoderOptionsT", bound=EncoderOptions)


class DenseSelector(BaseSelector[EncoderOptionsT]):
    """Ranks by cosine on the encoder's last layer. A method overrides `_train`, `_index` or `_rank`."""

    options_type: ClassVar[type[Options]] = EncoderOptions
    uses_encoder = True
    learns_from_outputs: ClassVar[bool] = False

    def _resolve(self) -> None:
        self.facts["encoder_revision"] = self.encoder.source.revision

    def _learn(self) -> None:
        self._train()
        self._index()

    def _train(self) -> None:
        """Replace `self.encoder` with a trained one."""

    def _index(self) -> None:
        self.vectors = self.encoder.vectors(self.pool.inputs)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return nearest(self.vectors, self.encoder.encode(queries), k, banned)
