"""A model that reads two texts together and gives them one score."""

from collections.abc import Sequence

import torch

from icl_selectors import cache
from icl_selectors.cache.scores import stored_scores
from icl_selectors.core import hardware
from icl_selectors.encoding.lengths import shortened_pairs
from icl_selectors.encoding.models import ModelSource
from icl_selectors.encoding.sentence_models import SentenceModel
from icl_selectors.errors import SelectorError

EXAMPLE = "cross-encoder/ms-marco-MiniLM-L6-v2"


class CrossEncoder:
    """Loads its model only when the cache lacks something. It runs in float32: a 16-bit score would often tie."""

    def __init__(self, name: str, device: str = "auto") -> None:
        self.source = source = ModelSource.find(name, role="reranker")
        # The library would give any other model a new head, with random weights.
        if not (source.class_labels() or source.sentence_settings().get("model_type") == "CrossEncoder"):
            raise SelectorError(f"rerank={name} is not a cross-encoder. Pass one, such as rerank={EXAMPLE}.")
        if (labels := len(source.class_labels())) > 1:
            raise SelectorError(f"rerank={name} gives {labels} scores for a pair of texts, not one. Try {EXAMPLE}.")
        self._model = SentenceModel.of("CrossEncoder", source, hardware.pick_device(device), torch.float32)
        self.identity = self._model.identity

    def length_warnings(self, texts: Sequence[str], what: str) -> list[str]:
        """A doc and a row share the window."""
        fate = f"which is half of what the reranker {self.source.name} reads, so they may lose their end"
        window = self._model.window()
        return self._model.length_warnings(texts, what, fate, window // 2) if window else []

    def scores(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """A call is paid for once."""

        def compute() -> list[float]:
            model, window = self._model.loaded(), self._model.window()
            read = shortened_pairs(pairs, model.tokenizer, window) if window and model.tokenizer.is_fast else pairs
            scores = self._model.run(model.predict, list(read))
            if scores.dim() != 1 or not scores.isfinite().all():
                raise SelectorError(f"The reranker {self.source.name!r} does not give one finite score for each pair.")
            return scores.tolist()

        return stored_scores(cache.digest(self.identity, pairs), compute) if pairs else []
