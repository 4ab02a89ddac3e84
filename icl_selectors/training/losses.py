"""The retrievers' losses, one value for each anchor."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus


def contrastive_loss(anchors: Tensor, candidates: Tensor, positives: Tensor, ignored: Tensor) -> Tensor:
    """EPR's: cross-entropy over inner products. `ignored` marks candidates that are no negatives for an anchor."""
    return cross_entropy((anchors @ candidates.T).float().masked_fill(ignored, -torch.inf), positives, reduction="none")


def ranking_loss(scores: Tensor) -> Tensor:
    """CEIL's: a margin loss on pairs of subsets, averaged within each difference of rank and then summed.

    Each row of `scores` is in the LM's order, best first. The range that scales them takes no gradient: if it did, the
    highest and lowest would stay at 1 and 0 whatever the weights, and a reversed order of three could not be corrected.
    """
    count = scores.shape[-1]
    spread = (scores.amax(-1, keepdim=True) - scores.amin(-1, keepdim=True)).detach().clamp(min=1e-6)
    better, worse = torch.triu_indices(count, count, offset=1, device=scores.device)
    apart = worse - better
    return (((scores[..., worse] - scores[..., better]) / spread + apart / count).relu() / (count - apart)).sum(-1)


def list_loss(scores: Tensor) -> Tensor:
    """UDR's: the mean logistic loss over all pairs, each weighted by the difference of its reciprocal ranks.

    Each row of `scores` is in the LM's order, best first.
    """
    better, worse = torch.triu_indices(scores.shape[-1], scores.shape[-1], offset=1, device=scores.device)
    return ((1 / (better + 1) - 1 / (worse + 1)) * softplus(scores[..., worse] - scores[..., better])).mean(-1)
