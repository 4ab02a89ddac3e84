"""What scoring and generation need of a model that runs packed tokens."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from icl_selectors.inference.lanes import Lane


class Stored(NamedTuple):
    """All the keys, or all the values, that a layer attends to."""

    prefix: Tensor  # 1 x heads x tokens x width
    lanes: Tensor  # lanes x heads x tokens x width


# Takes a layer's number and its fresh keys and values (rows x heads x width).
KeyValueStore = Callable[[int, Tensor, Tensor], tuple[Stored, Stored]]


class UnsuitableModelError(Exception):
    """The model does something that this way of running it cannot reproduce."""


class Network(Protocol):
    @property
    def device(self) -> torch.device: ...

    @property
    def defers_head(self) -> bool:
        """Whether `outputs` stops before the language-model head. If not, it gives the logits themselves."""

    @property
    def plain_head(self) -> Tensor | None:
        """The head's weights, where the logits are just their product with `outputs`, on a CPU."""

    def outputs(self, tokens: Sequence[int], lanes: Sequence[Lane], store: KeyValueStore, *, padded: bool) -> Tensor:
        """One row for each wanted token of each lane. `tokens` are the fresh ones, lane by lane."""

    def logits(self, outputs: Tensor) -> Tensor: ...

    def cache_of_one_token(self) -> list[tuple[Tensor, Tensor]]:
        """For each layer, tensors with the shape, type and device of one token's keys and values."""
