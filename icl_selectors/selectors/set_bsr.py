"""Set-BSR (Gupta, Gardner and Singh 2023): shots that cover the query's tokens between them."""

import torch
from torch import Tensor

from icl_selectors.selectors.bsr import BSRSelector


class SetBSRSelector(BSRSelector):
    """Greedily raises the BERTScore recall of the whole set of shots. No training and no LLM call."""

    name = "set-bsr"

    def _choose(self, matches: Tensor, k: int) -> list[int]:
        return greedy_cover(matches, k)


def greedy_cover(matches: Tensor, k: int) -> list[int]:
    """Rows of `matches` (rows x query tokens). When no row adds anything, a new cover begins."""
    nothing = torch.full(matches.shape[1:], -2.0)
    covered, picked = nothing, list[int]()
    while len(picked) < k:
        gains = (matches - covered).clamp(min=0).sum(1)
        gains[picked] = -1
        if gains.max() > 0:
            picked.append(row := int(gains.argmax()))
            covered = torch.maximum(covered, matches[row])
        else:
            covered = nothing
    return picked
