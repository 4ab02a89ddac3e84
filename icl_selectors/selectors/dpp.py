"""CEIL's way of selecting, over an untrained encoder."""

import torch
from pydantic import Field
from torch import Tensor

from icl_selectors.encoding.search import nearest
from icl_selectors.encoding.vectors import Vectors
from icl_selectors.examples import Selection
from icl_selectors.selection.options import EncoderOptions
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.dense import DenseSelector
from icl_selectors.training.determinantal import greedy_map


class DPPOptions(EncoderOptions):
    shortlist: int = Field(100, ge=2, le=5000, description="choose among this many nearest rows")
    scale: float = Field(0.1, gt=0, description="smaller favours relevance, larger favours variety")


class DPPSelector(DenseSelector[DPPOptions]):
    """Shots that are near the query and unlike each other. No training and no LLM call."""

    name = "dpp"
    options_type = DPPOptions

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return diverse_nearest(self.vectors, self.encoder.encode(queries), k, banned, self.options)


def diverse_nearest(pool: Vectors, queries: Tensor, k: int, banned: Banned, options: DPPOptions) -> list[Selection]:
    """Greedy MAP among each query's nearest rows. The picks keep their order of relevance."""
    shortlists = nearest(pool, queries, max(k, options.shortlist), banned)
    vectors = pool.take([row for shortlist in shortlists for row in shortlist.ids])[:, 0].cpu()
    selections = []
    for shortlist, own in zip(shortlists, vectors.split([len(one.ids) for one in shortlists]), strict=True):
        places = sorted(greedy_map(own, torch.tensor(shortlist.scores), k, options.scale))
        selections.append(shortlist.at(places))
    return selections
