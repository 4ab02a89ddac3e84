"""Maximal marginal relevance (Carbonell and Goldstein 1998)."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.knn import EmbedderOptions, KNNSelector


class MMROptions(EmbedderOptions):
    shortlist: int = Field(100, ge=2, le=5000, description="choose among this many nearest rows")
    variety: float = Field(0.5, ge=0, le=1, description="the weight of unlikeness to the rows taken; 0 gives knn")


class MMRSelector(KNNSelector[MMROptions]):
    """Greedily takes the row that is nearest to the query and least like any row already taken."""

    name = "mmr"
    options_type = MMROptions

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        shortlists = super()._rank(queries, max(k, self.options.shortlist), banned)
        vectors = self.vectors.take([row for shortlist in shortlists for row in shortlist.ids])[:, 0].cpu()
        selections = []
        for shortlist, own in zip(shortlists, vectors.split([len(one.ids) for one in shortlists]), strict=True):
            likeness = self.embedder.similarity(own, own).numpy()
            places = marginal_picks(np.array(shortlist.scores), likeness, k, self.options.variety)
            selections.append(shortlist.at(sorted(places)))
        return selections


def marginal_picks(nearness: NDArray[np.float64], likeness: NDArray[np.float32], k: int, variety: float) -> list[int]:
    """Places in a shortlist, in the order in which they are taken. The first is the nearest."""
    picks: list[int] = []
    gains, overlap = nearness, np.full(len(nearness), -np.inf)
    for _ in range(min(k, len(nearness))):
        picks.append(int(gains.argmax()))
        overlap = np.maximum(overlap, likeness[picks[-1]])
        gains = (1 - variety) * nearness - variety * overlap
        gains[picks] = -np.inf
    return picks
