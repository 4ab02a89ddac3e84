"""One forward pass over packed tokens."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.architectures import Decoder
from icl_selectors.inference.attention import Lane, PackedAttention
from icl_selectors.inference.products import linear, prefers_onednn

# Takes a layer's number and its fresh keys and values (rows x heads x width).
# Returns all that the layer attends to (lanes x heads x tokens x width).
KeyValueStore = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]

VOCABULARY_SLICE = 1024


def final_states(
    decoder: Decoder, tokens: Sequence[int], lanes: Sequence[Lane], store: KeyValueStore, *, padded: bool
) -> Tensor:
    """What the language-model head takes, for each lane's wanted tokens. `tokens` are the fresh ones, lane by lane."""
    fresh_positions = np.concatenate([lane.positions[lane.fresh] for lane in lanes])
    positions = torch.as_tensor(fresh_positions, device=decoder.device)
    wanted = torch.as_tensor(_wanted_rows(lanes), device=decoder.device)
    attend = PackedAttention(lanes, padded=padded)
    heads = (-1, decoder.head_width)

    hidden = decoder.embed(torch.tensor(tokens, device=decoder.device), positions)
    angles = [part[0, :, None] for part in decoder.rotary(hidden, positions[None])] if decoder.rotary else []
    for number, layer in enumerate(decoder.layers):
        normed = layer.attention_norm(hidden)
        keys = _rotated(layer.key(normed).unflatten(1, heads), angles)
        keys, values = store(number, keys, layer.value(normed).unflatten(1, heads))
        is_last = number == len(decoder.layers) - 1
        if is_last:  # no later layer reads the other rows
            hidden, normed, angles = hidden[wanted], normed[wanted], [part[wanted] for part in angles]
        queries = _rotated(layer.query(normed).unflatten(1, heads), angles)
        attended = attend(queries, keys, values, scale=layer.scale, window=layer.window, wanted_only=is_last)
        hidden += layer.attention_output(attended)
        hidden += layer.feed_forward(layer.feed_forward_norm(hidden))
    return decoder.final_norm(hidden)


def logits(decoder: Decoder, states: Tensor) -> Tensor:
    if states.device.type != "cpu" or decoder.head.bias is not None:
        return decoder.head(states)
    if prefers_onednn(decoder.head.weight):
        return linear(states, decoder.head.weight)
    # With so few rows against so many words, a CPU is a third faster on slices of the vocabulary that fit its cache.
    size = VOCABULARY_SLICE * torch.get_num_threads()
    output = states.new_empty(len(states), len(decoder.head.weight))
    for words, part in zip(decoder.head.weight.split(size), output.split(size, dim=1), strict=True):
        part.copy_((words @ states.T).T)
    return output


def _wanted_rows(lanes: Sequence[Lane]) -> np.ndarray:
    return np.flatnonzero(np.concatenate([np.isin(lane.fresh, lane.wanted, kind="table") for lane in lanes]))


def _rotated(heads: Tensor, angles: list[Tensor]) -> Tensor:
    if not angles:
        return heads
    cosines, sines = angles
    front, back = heads.chunk(2, dim=-1)
    return heads * cosines + torch.cat((-back, front), dim=-1) * sines
