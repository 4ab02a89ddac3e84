"""Attention for the tokens of many sequences, packed into one matrix without padding.

The queries attend to their own lane and to the prefix of all lanes apart. Each answer comes with the log-sum-exp of its
scores, which gives its weight in the whole (Hydragen, Juravsky et al. 2024). A sink is one more term of that sum.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from icl_selectors.inference.attention_kernels import AttentionRule, attend
from icl_selectors.inference.attention_plan import Call, PrefixCall, plan_lane_calls, plan_prefix_calls
from icl_selectors.inference.lanes import Lane
from icl_selectors.inference.network import Stored


class PackedAttention:
    """Plans the calls of a pass once, for all layers that are alike. Packed rows follow the order of `lanes`."""

    def __init__(self, lanes: Sequence[Lane], *, padded: bool) -> None:
        self._lanes = lanes
        self._padded = padded
        self._plans: dict[object, tuple[list[Call], list[PrefixCall]]] = {}

    def __call__(
        self, queries: Tensor, keys: Stored, values: Stored, rule: AttentionRule, *, wanted_only: bool = False
    ) -> Tensor:
        """Queries and the result are rows x heads x width."""
        group = queries.shape[1] // keys.lanes.shape[1]
        kind = (rule.reach, wanted_only, group, queries.device, queries.dtype)
        if kind not in self._plans:
            asked = [(lane, lane.wanted if wanted_only else lane.fresh) for lane in self._lanes]
            self._plans[kind] = (
                plan_lane_calls(asked, rule.reach, group, queries, padded=self._padded),
                plan_prefix_calls(asked, rule.reach, group, queries, padded=self._padded),
            )
        lane_calls, prefix_calls = self._plans[kind]

        output = queries.new_empty(*queries.shape[:2], values.lanes.shape[-1])
        totals = queries.new_empty(queries.shape[:2], dtype=torch.promote_types(queries.dtype, torch.float32))
        for call in lane_calls:
            span = keys.lanes[call.lanes, :, call.keys], values.lanes[call.lanes, :, call.keys]
            answer, total = attend(call.take(queries), *span, rule, call.mask, causal=call.mask is None)
            call.put(answer, output)
            if prefix_calls or rule.sinks is not None:
                call.put(total, totals)
        for part in prefix_calls:
            span = keys.prefix[:, :, part.keys], values.prefix[:, :, part.keys]
            answer, total = attend(queries[None, part.rows], *span, rule, part.mask)
            so_far = totals[part.rows]
            output[part.rows] = output[part.rows].lerp_(answer[0], _share(total[0], so_far, output.dtype))
            totals[part.rows] = torch.logaddexp(so_far, total[0])
        if rule.sinks is not None:
            output *= _share(totals, rule.sinks.to(totals), output.dtype)
        return output


def _share(total: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
    """The weight of the keys whose log-sum-exp is `total`, beside the other keys."""
    return (total - other).sigmoid_().to(dtype)[..., None]
