"""The key-value cache of generation: allocated once, with one slot for each sequence in flight."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from torch import Tensor

from icl_selectors.inference.lanes import Lane, fresh_positions
from icl_selectors.inference.limits import Limits
from icl_selectors.inference.network import KeyValueStore, Network, Stored
from icl_selectors.inference.tokens import shared_length
from icl_selectors.inference.transfer import on_device


class SlotCache:
    def __init__(self, network: Network, capacity: int, most_slots: int, limits: Limits) -> None:
        sample = network.cache_of_one_token()
        slot_bytes = capacity * sum(part.nbytes for layer in sample for part in layer)
        slots = max(1, min(most_slots, limits.sequences, limits.cache_bytes // slot_bytes))
        # Padded attention reads unused places, and no mask hides a NaN. Otherwise untouched pages cost no memory.
        allocate = Tensor.new_zeros if limits.padded_attention else Tensor.new_empty
        self._layers = [
            [allocate(part, (slots, part.shape[1], capacity, part.shape[2])) for part in layer] for layer in sample
        ]
        self._device = network.device
        self.contents = [""] * slots  # the tokens whose keys each slot holds, even after its sequence has ended

    def longest_prefix(self, string: str) -> tuple[int, int]:
        """How much of `string` is cached, and in which slot."""
        return max((shared_length(string, held), slot) for slot, held in enumerate(self.contents))

    def copy_prefix(self, source: int, target: int, length: int) -> None:
        if shared_length(self.contents[source], self.contents[target]) < length:
            for part in chain.from_iterable(self._layers):
                part[target, :, :length] = part[source, :, :length]
        self.contents[target] = self.contents[source][:length]

    def common_length(self, slots: Iterable[int]) -> int:
        held = [self.contents[slot] for slot in slots]
        return shared_length(min(held), max(held))

    def store_for(self, lanes: Sequence[Lane]) -> KeyValueStore:
        """The prefix of all lanes is read from the slot of the first."""
        first, prefix = lanes[0].index, lanes[0].prefix
        slots = np.concatenate([np.full(len(lane.fresh), lane.index) for lane in lanes])
        where = on_device(np.stack((slots, fresh_positions(lanes))), self._device)

        def split(part: Tensor) -> Stored:
            return Stored(part[first : first + 1, :, :prefix], part[:, :, prefix:])

        def store(layer: int, keys: Tensor, values: Tensor) -> tuple[Stored, Stored]:
            all_keys, all_values = self._layers[layer]
            slot, place = where.to(keys.device)
            all_keys[slot, :, place] = keys
            all_values[slot, :, place] = values
            return split(all_keys), split(all_values)

        return store
