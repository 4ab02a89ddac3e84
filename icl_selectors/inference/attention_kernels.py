"""Attention over one span of keys, with the log-sum-exp of each query's scores, by which spans are joined.

Torch's public function does not give that sum, and falls back in silence to a kernel whose memory is quadratic. So
this calls its fused kernels directly, and uses plain operations on a few queries at a time where none of them fits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, can_use_flash_attention

from icl_selectors.inference.lanes import Reach

# How many scores the plain operations hold at once.
CPU_TILE = 1 << 22
ACCELERATOR_TILE = 1 << 26

Answer = tuple[Tensor, Tensor]  # the weighted values, and the log-sum-exps, which lack their last dimension


@dataclass(frozen=True)
class AttentionRule:
    """How one layer weighs its keys."""

    scale: float
    reach: Reach | None = None
    soft_cap: float | None = None  # scores are squeezed into this bound by a tanh
    sinks: Tensor | None = None  # for each head, the score of a key that has no value


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, rule: AttentionRule, mask: Tensor | None, *, causal: bool = False
) -> Answer:
    """Queries and the answer are lanes x queries x heads x width; keys and values lanes x key heads x keys x width.

    Only the rule's scale and cap apply here. Every query must see a key: kernels differ on the sum of no scores.
    """
    if causal:
        output, totals = _attend(queries.transpose(1, 2), keys, values, rule, None, causal=True)
        return output.transpose(1, 2), totals.transpose(1, 2)
    # Heads that share keys become extra queries: every fused kernel takes that, and reads the keys once.
    count = queries.shape[1]
    folded = queries.unflatten(2, (keys.shape[1], -1)).transpose(1, 2).flatten(2, 3)
    answer = _attend(folded, keys, values, rule, mask, causal=False)
    output, totals = (part.unflatten(2, (count, -1)).transpose(1, 2).flatten(2, 3) for part in answer)
    return output, totals


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, rule: AttentionRule, mask: Tensor | None, *, causal: bool
) -> Answer:
    """All are lanes x heads x tokens x width."""
    aten, fusable = torch.ops.aten, rule.soft_cap is None
    on_cuda = fusable and queries.is_cuda and not torch.version.hip  # ROCm's sums have base 2 in some releases
    group = queries.shape[1] // keys.shape[1]
    if (
        on_cuda
        and keys.shape[-1] % 8 == 0  # the public function pads to that
        and can_use_flash_attention(SDPAParams(queries, keys, values, mask, 0.0, causal, group > 1))
    ):
        return aten._scaled_dot_product_flash_attention(queries, keys, values, 0.0, causal, scale=rule.scale)[:2]
    if group > 1:  # only flash attention, which needs sm80, takes fewer heads of keys than of queries
        keys, values = keys.repeat_interleave(group, dim=1), values.repeat_interleave(group, dim=1)
    if on_cuda and can_use_efficient_attention(SDPAParams(queries, keys, values, mask, 0.0, causal, False)):
        bias = None if mask is None else mask.expand(*queries.shape[:3], -1)
        output, totals, *_ = aten._scaled_dot_product_efficient_attention(
            queries, keys, values, bias, True, 0.0, causal, scale=rule.scale
        )
        return output, totals[..., : queries.shape[2]]  # they are padded to a multiple of 32
    if fusable and queries.device.type == "cpu" and keys.shape[-1] == values.shape[-1]:
        dense = (part if part.stride(-1) == 1 else part.contiguous() for part in (queries, keys, values))
        return aten._scaled_dot_product_flash_attention_for_cpu(*dense, 0.0, causal, attn_mask=mask, scale=rule.scale)
    return _in_tiles(queries, keys, values, rule, mask, causal=causal)


def _in_tiles(
    queries: Tensor, keys: Tensor, values: Tensor, rule: AttentionRule, mask: Tensor | None, *, causal: bool
) -> Answer:
    wide = torch.promote_types(queries.dtype, torch.float32)
    if rule.soft_cap is None:  # a score may overflow float16; models with a cap multiply in their own precision
        queries, keys = queries.to(wide), keys.to(wide)
    output = values.new_empty(*queries.shape[:3], values.shape[-1])
    totals = queries.new_empty(queries.shape[:3], dtype=wide)
    size = max(1, (CPU_TILE if queries.device.type == "cpu" else ACCELERATOR_TILE) // keys.shape[:3].numel())
    for start in range(0, queries.shape[2], size):
        rows, seen = slice(start, start + size), slice(start + size if causal else None)
        scores = (queries[:, :, rows] @ keys[:, :, seen].mT).to(wide).mul_(rule.scale)
        if rule.soft_cap is not None:
            scores.div_(rule.soft_cap).tanh_().mul_(rule.soft_cap)
        if causal:
            scores += scores.new_full(scores.shape[2:], -torch.inf).triu(start + 1)
        elif mask is not None:
            scores += mask[:, :, rows]
        weights = scores.softmax(dim=-1)
        output[:, :, rows] = weights.to(values.dtype) @ values[:, :, seen]
        totals[:, :, rows] = scores.amax(dim=-1) - weights.amax(dim=-1).log()  # spares a second exponential
    return output, totals
