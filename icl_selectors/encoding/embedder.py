"""Texts to vectors as an embedding model's makers declare: its pooling, dense layers, prompts and length limit."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor
from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.core import hardware
from icl_selectors.core.precision import Precision
from icl_selectors.encoding.blocks import Part
from icl_selectors.encoding.encoder import METHOD, Encoder
from icl_selectors.encoding.language import language_warning
from icl_selectors.encoding.models import ModelSource
from icl_selectors.encoding.sentence_models import SentenceModel, is_transformer
from icl_selectors.encoding.warnings import cross_encoder_warning, prefix_warning
from icl_selectors.errors import SelectorError


class Embedder(Encoder):
    """An encoder with one layer: the model's own sentence vector. It reads texts as pool rows, unless `for_queries`."""

    depth, writes_text = 1, False
    _role: Literal["query", "document"] = "document"
    _passage: str | None = None  # a prompt for rows, under a name that the library's own empty `document` would hide

    def __init__(
        self, name: str, device: str = "auto", dtype: Precision = "float32", prefix: str | None = None
    ) -> None:
        self.source = ModelSource.find(name, marks=("config.json", "modules.json"))
        self.device, self.prefix = hardware.pick_device(device), prefix
        overflows = "t5" in self.source.declared("config.json").get("model_type", "")
        self.dtype = hardware.pick_dtype(dtype, self.device, overflows_float16=overflows)
        self._model = SentenceModel.of("SentenceTransformer", self.source, self.device, self.dtype)
        declared = self.source.sentence_settings().get("prompts") or {}
        if prefix is None and not declared.get("document"):
            self._passage = declared.get("passage") or declared.get("corpus") or None
        self.identity = self._identity()

    def _identity(self) -> list[object]:
        return [METHOD, *self._model.identity, self._given_prompt(), self._role]

    def _given_prompt(self) -> str | None:
        return self._passage if self._passage and self._role == "document" else self.prefix

    def _prompt(self) -> str:
        def declared() -> str:
            model = self._model.loaded()
            has_roles = model.prompts.get("query") or model.prompts.get("document")
            return model.prompts.get(self._role if has_roles else model.default_prompt_name) or ""

        given = self._given_prompt()
        return cache.remember(cache.digest("prompt", self.identity), declared) if given is None else given

    def for_queries(self) -> Self:
        """Some models have one prompt for a query and another for a document."""
        twin = copy.copy(self)
        twin._role = "query"
        twin.identity = twin._identity()
        return twin

    @cached_property
    def measure(self) -> str:
        """How the model compares two vectors: cosine, dot, euclidean or manhattan."""
        key = cache.digest("measure", self._model.identity)
        return cache.remember(key, lambda: self._model.loaded().similarity_fn_name)

    def similarity(self, left: Tensor, right: Tensor) -> Tensor:
        """Each of `left` with each of `right`. For a cosine, they are unit vectors."""
        if self.measure in ("cosine", "dot"):
            return left @ right.T
        return -torch.cdist(left, right, p=2 if self.measure == "euclidean" else 1)

    def length_warnings(self, texts: Sequence[str], what: str) -> list[str]:
        reader = self if what == "pool rows" else self.for_queries()
        if not (window := self._model.window(reader._role)):
            return []
        prompt, fate = reader._prompt(), f"so the encoder {self.source.name} leaves out their end"
        return self._model.length_warnings([prompt + text for text in texts], what, fate, window)

    def _model_warnings(self, texts: Sequence[str]) -> list[str]:
        found = [
            cross_encoder_warning(self.source),
            prefix_warning(self.source) if self.prefix is None else None,
            language_warning(self.source, texts) if is_transformer(self.source) else None,
        ]
        return [warning for warning in found if warning]

    def _compute(self, texts: list[str], parts: Sequence[Part], progress: tqdm) -> dict[Part, dict[str, Tensor]]:
        if list(parts) != [("mean", self.depth)]:
            raise SelectorError("An embedder gives one vector for a text, and none for its layers or tokens.")
        model, distinct, prompt = self._model.loaded(), list(dict.fromkeys(map(str, texts))), self._prompt()
        encode = model.encode_query if self._role == "query" else model.encode_document
        vectors = dict(zip(distinct, self._model.run(encode, distinct, prompt=prompt), strict=True))
        progress.update(len(distinct))
        return {parts[0]: self._assemble([vectors[text] for text in texts])}
