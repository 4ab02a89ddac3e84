"""Attention for the tokens of many sequences, packed into one matrix without padding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# Queries go in blocks, so that a block can skip the keys ahead of it and those behind a local window.
EXACT_BLOCK = 64
PADDED_BLOCK = 1024
FEW_QUERIES = 32  # decoding steps are padded among themselves, never to the length of a prompt


@dataclass(frozen=True)
class Lane:
    """A tree of tokens in depth-first order, whose keys fill one row of the key tensor. A sequence is a tree too."""

    index: int  # which row
    positions: np.ndarray  # each token's place in its sequence
    subtree_ends: np.ndarray  # token j is visible to the tokens from j up to, and without, subtree_ends[j]
    fresh: np.ndarray  # the tokens computed in this pass; the others are cached
    wanted: np.ndarray  # the fresh tokens whose logits are needed


@dataclass(frozen=True)
class _Block:
    lane: Lane
    queries: np.ndarray
    first_row: int

    def key_range(self, window: int | None) -> slice:
        # A token's ancestors come before it and have smaller positions, so the first in reach is easy to find.
        earliest = 0 if window is None else self.lane.positions[self.queries].min() - window + 1
        return slice(int((self.lane.positions >= earliest).argmax()), int(self.queries[-1]) + 1)


@dataclass(frozen=True)
class _Call:
    lanes: slice | Tensor
    keys: slice
    mask: Tensor  # lanes x 1 x queries x keys, additive
    rows: slice | Tensor  # the packed rows that it answers
    padded_rows: Tensor | None = None  # lanes x queries: the packed row that fills each place
    real_places: Tensor | None = None  # the places that are no padding, in the order of `rows`


class PackedAttention:
    """Plans the masks of a pass once, for all layers. Packed rows follow the order of `lanes`."""

    def __init__(self, lanes: Sequence[Lane], *, padded: bool) -> None:
        self._lanes = lanes
        self._padded = padded
        self._plans: dict[tuple[int | None, bool], list[_Call]] = {}

    def __call__(
        self, queries: Tensor, keys: Tensor, values: Tensor, *, scale: float, window: int | None, wanted_only: bool
    ) -> Tensor:
        """Queries are rows x heads x width; keys and values are lanes x key heads x tokens x width."""
        key_heads = keys.shape[1]
        group = queries.shape[1] // key_heads
        if (window, wanted_only) not in self._plans:
            self._plans[window, wanted_only] = self._plan(window, wanted_only, group, queries)
        # Heads that share keys become extra queries: every fused kernel takes that, and reads the keys once.
        queries = queries.unflatten(1, (key_heads, group))
        output = queries.new_empty(queries.shape)
        for call in self._plans[window, wanted_only]:
            asked = queries[None, call.rows] if call.padded_rows is None else queries[call.padded_rows]
            answer = scaled_dot_product_attention(
                asked.transpose(1, 2).flatten(2, 3),
                keys[call.lanes, :, call.keys],
                values[call.lanes, :, call.keys],
                attn_mask=call.mask,
                scale=scale,
            )
            answer = answer.unflatten(2, (-1, group)).transpose(1, 2).flatten(0, 1)
            output[call.rows] = answer if call.real_places is None else answer[call.real_places]
        return output.flatten(1)

    def _plan(self, window: int | None, wanted_only: bool, group: int, like: Tensor) -> list[_Call]:
        size = PADDED_BLOCK if self._padded else EXACT_BLOCK
        together: dict[object, list[_Block]] = defaultdict(list)
        row = 0
        for lane in self._lanes:
            queries = lane.wanted if wanted_only else lane.fresh
            for start in range(0, len(queries), size):
                block = _Block(lane, queries[start : start + size], row + start)
                together[(start, len(block.queries) <= FEW_QUERIES) if self._padded else row + start].append(block)
            row += len(queries)
        return [
            _exact_call(blocks[0], window, group, like)
            if len(blocks) == 1
            else _padded_call(blocks, window, group, like)
            for blocks in together.values()
        ]


def _exact_call(block: _Block, window: int | None, group: int, like: Tensor) -> _Call:
    lane, keys = block.lane, block.key_range(window)
    mask = _mask(block.queries[None], lane.positions[None], lane.subtree_ends[None], keys, window, group, like)
    rows = slice(block.first_row, block.first_row + len(block.queries))
    return _Call(slice(lane.index, lane.index + 1), keys, mask, rows)


def _padded_call(blocks: list[_Block], window: int | None, group: int, like: Tensor) -> _Call:
    indices = np.array([block.lane.index for block in blocks])
    low, high = int(indices.min()), int(indices.max()) + 1
    lanes: slice | Tensor
    if high - low <= 2 * len(blocks):  # idle lanes in between cost less than a copy of the busy ones
        lanes, count, places = slice(low, high), high - low, indices - low
    else:
        lanes, count, places = torch.as_tensor(indices, device=like.device), len(blocks), np.arange(len(blocks))
    ranges = [block.key_range(window) for block in blocks]
    keys = slice(min(span.start for span in ranges), max(span.stop for span in ranges))
    width = max(len(block.queries) for block in blocks)

    queries = np.full((count, width), keys.start)
    positions, subtree_ends = np.zeros((2, count, keys.stop), dtype=np.int64)
    padded_rows = np.zeros((count, width), dtype=np.int64)
    real_places = []
    for place, block in zip(places, blocks, strict=True):
        own, length = np.arange(len(block.queries)), min(keys.stop, len(block.lane.positions))
        queries[place, own] = block.queries
        positions[place, :length] = block.lane.positions[:length]
        subtree_ends[place, :length] = block.lane.subtree_ends[:length]
        padded_rows[place, own] = block.first_row + own
        real_places.append(place * width + own)
    real = np.concatenate(real_places)
    indexes = (torch.as_tensor(array, device=like.device) for array in (padded_rows.ravel()[real], padded_rows, real))
    return _Call(lanes, keys, _mask(queries, positions, subtree_ends, keys, window, group, like), *indexes)


def _mask(
    queries: np.ndarray,
    positions: np.ndarray,
    subtree_ends: np.ndarray,
    keys: slice,
    window: int | None,
    group: int,
    like: Tensor,
) -> Tensor:
    def on_device(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=like.device)

    queries = queries.repeat(group, axis=1)
    query, key = on_device(queries[:, :, None]), torch.arange(keys.start, keys.stop, device=like.device)
    visible = (key < query) & (query < on_device(subtree_ends[:, None, keys]))
    if window is not None:
        too_far = np.take_along_axis(positions, queries, axis=1) - window
        visible &= on_device(positions[:, None, keys]) > on_device(too_far[:, :, None])
    visible |= key == query  # padding too sees one key, or its softmax would be undefined
    return like.new_full(visible.shape, -torch.inf).masked_fill_(visible, 0)[:, None]
