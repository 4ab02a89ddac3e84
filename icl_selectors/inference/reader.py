"""Our own forward pass over packed tokens, for the models that `architectures` can read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from icl_selectors.inference.architectures import Decoder
from icl_selectors.inference.attention import PackedAttention
from icl_selectors.inference.head import VOCABULARY_SLICE
from icl_selectors.inference.lanes import Lane, fresh_positions, wanted_rows
from icl_selectors.inference.network import KeyValueStore
from icl_selectors.inference.products import linear, prefers_onednn
from icl_selectors.inference.transfer import on_device


class Reader:
    defers_head = True

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self.device = decoder.head.weight.device
        self.plain_head = decoder.head.weight if self.device.type == "cpu" and decoder.head.bias is None else None

    def outputs(self, tokens: Sequence[int], lanes: Sequence[Lane], store: KeyValueStore, *, padded: bool) -> Tensor:
        decoder = self._decoder
        positions = on_device(fresh_positions(lanes), self.device)
        wanted = on_device(wanted_rows(lanes), self.device)
        attend = PackedAttention(lanes, padded=padded)
        heads = (-1, decoder.head_width)

        hidden = decoder.embed(on_device(tokens, self.device), positions)
        angles = [part[0, :, None] for part in decoder.rotary(hidden, positions[None])] if decoder.rotary else []
        for number, layer in enumerate(decoder.layers):
            normed = layer.attention_norm(hidden)
            keys = _rotated(layer.key(normed).unflatten(1, heads), angles)
            stored = store(number, keys, layer.value(normed).unflatten(1, heads))
            is_last = number == len(decoder.layers) - 1
            if is_last:  # no later layer reads the other rows
                hidden, normed, angles = hidden[wanted], normed[wanted], [part[wanted] for part in angles]
            queries = _rotated(layer.query(normed).unflatten(1, heads), angles)
            hidden += layer.attention_output(attend(queries, *stored, layer.rule, wanted_only=is_last).flatten(1))
            hidden += layer.feed_forward(layer.feed_forward_norm(hidden))
        return decoder.final_norm(hidden)

    def logits(self, outputs: Tensor) -> Tensor:
        head = self._decoder.head
        if self.plain_head is None:
            return head(outputs)
        if prefers_onednn(head.weight):
            return linear(outputs, head.weight)
        # With few rows against many words, a CPU is a third faster on slices of the vocabulary that fit its cache.
        size = VOCABULARY_SLICE * torch.get_num_threads()
        logits = outputs.new_empty(len(outputs), len(head.weight))
        for words, part in zip(head.weight.split(size), logits.split(size, dim=1), strict=True):
            part.copy_((words @ outputs.T).T)
        return logits

    def cache_of_one_token(self) -> list[tuple[Tensor, Tensor]]:
        heads = self._decoder.head.weight.new_empty(1, self._decoder.key_heads, self._decoder.head_width)
        return [(heads, heads)] * len(self._decoder.layers)


def _rotated(heads: Tensor, angles: list[Tensor]) -> Tensor:
    if not angles:
        return heads
    cosines, sines = angles
    rotated = heads * cosines
    half = heads.shape[-1] // 2
    rotated[..., :half].addcmul_(heads[..., half:], sines[..., :half], value=-1)
    rotated[..., half:].addcmul_(heads[..., :half], sines[..., half:])
    return rotated
