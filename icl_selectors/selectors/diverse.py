"""Shots that are near the query and unlike each other.

`dpp` is CEIL's way of selecting, and `mmr` is maximal marginal relevance (Carbonell and Goldstein 1998).
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from icl_selectors.encoding.vectors import Vectors
from icl_selectors.examples import Selection
from icl_selectors.selection.method import Banned
from icl_selectors.selection.options import EncoderOptions
from icl_selectors.selection.query import Query
from icl_selectors.selectors.dense import DenseSelector
from icl_selectors.selectors.knn import EmbedderOptions, KNNSelector
from icl_selectors.training.determinantal import greedy_map

SCALE_HELP = "smaller favours relevance, larger favours variety"


class DPPOptions(EncoderOptions):
    shortlist: int = Field(100, ge=2, le=5000, description="choose among this many nearest rows")
    scale: float = Field(0.1, gt=0, description=SCALE_HELP)


DPPOptionsT = TypeVar("DPPOptionsT", bound=DPPOptions)


class DPPSelector(DenseSelector[DPPOptionsT]):
    """Shots that are near the query and unlike each other. No training and no LLM call."""

    name = "dpp"

    @property
    def scale(self) -> float:
        return self.options.scale

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        shortlists = super()._rank(queries, max(k, self.options.shortlist), banned)
        return varied_picks(self.vectors, shortlists, k, self.scale)


def varied_picks(pool: Vectors, shortlists: list[Selection], k: int, scale: float) -> list[Selection]:
    """Each shortlist with its `k` picks in front."""
    return _pick(pool, shortlists, lambda rows, scores: greedy_map(rows, torch.tensor(scores), k, scale))


class MMROptions(EmbedderOptions):
    shortlist: int = Field(100, ge=2, le=5000, description="choose among this many nearest rows")
    variety: float = Field(0.5, ge=0, le=1, description="the weight of unlikeness to the rows taken; 0 gives knn")


class MMRSelector(KNNSelector[MMROptions]):
    """Greedily takes the row that is nearest to the query and least like any row already taken."""

    name = "mmr"

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        shortlists = super()._rank(queries, max(k, self.options.shortlist), banned)
        return _pick(self.vectors, shortlists, lambda rows, scores: self._marginal_picks(rows, scores, k))

    def _marginal_picks(self, rows: Tensor, scores: list[float], k: int) -> list[int]:
        """Places in a shortlist, in the order in which they are taken. The first is the nearest."""
        nearness, likeness = np.array(scores), self.embedder.similarity(rows, rows).numpy()
        picks: list[int] = []
        gains, overlap = nearness, np.full(len(nearness), -np.inf)
        for _ in range(min(k, len(nearness))):
            picks.append(int(gains.argmax()))
            overlap = np.maximum(overlap, likeness[picks[-1]])
            gains = (1 - self.options.variety) * nearness - self.options.variety * overlap
            gains[picks] = -np.inf
        return picks


def _pick(
    pool: Vectors, shortlists: list[Selection], choose: Callable[[Tensor, list[float]], list[int]]
) -> list[Selection]:
    """`choose` gives places in a shortlist, from its vectors and scores. The picks keep their order of nearness."""
    vectors = pool.take([row for shortlist in shortlists for row in shortlist.ids])[:, 0].cpu()
    by_query = zip(shortlists, vectors.split([len(one.ids) for one in shortlists]), strict=True)
    return [shortlist.at(sorted(choose(rows, shortlist.scores))).followed_by(shortlist) for shortlist, rows in by_query]
