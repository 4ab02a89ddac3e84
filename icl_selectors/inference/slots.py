"""The key-value cache of generation: allocated once, with one slot for each sequence in flight."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.architectures import Decoder
from icl_selectors.inference.attention import Lane
from icl_selectors.inference.forward import KeyValueStore
from icl_selectors.inference.limits import Limits
from icl_selectors.inference.tokens import shared_length


class SlotCache:
    def __init__(self, decoder: Decoder, capacity: int, most_slots: int, limits: Limits) -> None:
        layers, heads, width = len(decoder.layers), decoder.key_heads, decoder.head_width
        slot_bytes = layers * 2 * heads * capacity * width * decoder.dtype.itemsize
        slots = max(1, min(most_slots, limits.sequences, limits.cache_bytes // slot_bytes))
        # Padded attention reads unused places, and no mask hides a NaN. Otherwise untouched pages cost no memory.
        allocate = torch.zeros if limits.padded_attention else torch.empty
        self._tensor = allocate(layers, 2, slots, heads, capacity, width, dtype=decoder.dtype, device=decoder.device)
        self.contents = [""] * slots  # the tokens whose keys each slot holds, even after its sequence has ended

    def longest_prefix(self, string: str) -> tuple[int, int]:
        """How much of `string` is cached, and in which slot."""
        return max((shared_length(string, held), slot) for slot, held in enumerate(self.contents))

    def copy_prefix(self, source: int, target: int, length: int) -> None:
        if shared_length(self.contents[source], self.contents[target]) < length:
            self._tensor[:, :, target, :, :length] = self._tensor[:, :, source, :, :length]
        self.contents[target] = self.contents[source][:length]

    def store_for(self, lanes: Sequence[Lane]) -> KeyValueStore:
        slots = np.concatenate([np.full(len(lane.fresh), lane.index) for lane in lanes])
        places = np.concatenate([lane.fresh for lane in lanes])
        slot, place = torch.as_tensor(np.stack((slots, places)), device=self._tensor.device)

        def store(layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            all_keys, all_values = self._tensor[layer]
            all_keys[slot, :, place] = keys
            all_values[slot, :, place] = values
            return all_keys, all_values

        return store
