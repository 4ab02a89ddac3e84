"""One row from the middle of each cluster, as Auto-CoT (Zhang et al. 2022) picks its questions."""

import warnings
from collections.abc import Collection

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from icl_selectors.encoding.search import nearest
from icl_selectors.examples import Selection
from icl_selectors.selection.pool import sample_rows
from icl_selectors.selectors.knn import EmbedderOptions
from icl_selectors.selectors.one_set import OneSetSelector

STARTS = 10


class KMeansOptions(EmbedderOptions):
    sample: int = Field(10_000, ge=1, description="find the clusters on a seeded sample of this many rows")


class KMeansSelector(OneSetSelector[KMeansOptions]):
    """One set for all docs: the pool is split into as many clusters as shots, and each gives its most central row."""

    name = "kmeans"
    options_type = KMeansOptions

    def _index(self) -> None:
        super()._index()
        self._clusters: dict[int, tuple[Tensor, list[float]]] = {}

    def _choose(self, k: int, banned: Collection[int]) -> Selection:
        if k not in self._clusters:
            self._clusters[k] = self._cluster(k)
        centres, shares = self._clusters[k]
        picks: dict[int, float] = {}
        # Among unit vectors, the nearest to a centre has the largest inner product with it.
        for near, share in zip(nearest(self.vectors, centres, k, [banned] * k), shares, strict=True):
            picks.update(dict.fromkeys(near.without(picks, 1).ids, share))
        return Selection(list(picks), list(picks.values()))

    def _cluster(self, k: int) -> tuple[Tensor, list[float]]:
        """The centres, largest cluster first, and each one's share of the rows."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        sample = self.vectors.take(sample_rows(len(self.pool), max(k, self.options.sample), self.seed))[:, 0]
        # In float64, so that the order in which threads add up moves no row to another cluster.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct vectors than k
            fit = KMeans(k, n_init=STARTS, random_state=self.seed % 2**32).fit(sample.cpu().double().numpy())
        sizes = np.bincount(fit.labels_, minlength=k)
        order = np.argsort(-sizes, kind="stable")
        return torch.from_numpy(fit.cluster_centers_[order]).to(sample), (sizes[order] / len(sample)).tolist()
