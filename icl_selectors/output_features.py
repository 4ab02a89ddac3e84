"""Outputs as vectors of bounded width: one-hot for labels, reduced TF-IDF for text."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from icl_selectors.lexical import words

WIDTH, MOST_TERMS = 256, 30_000


def _terms(text: str) -> list[str]:
    single = words(text) or [""]
    return single + [" ".join(pair) for pair in itertools.pairwise(single)]


class OutputFeatures:
    """Learnt from `outputs` alone. `labels` are the classes, or None for free text."""

    def __init__(self, outputs: Sequence[str], labels: Sequence[str] | None) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.utils.extmath import randomized_svd

        self.has_labels = labels is not None and len(labels) <= WIDTH
        analyzer = (lambda label: [label]) if self.has_labels else _terms
        self._tfidf = TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, max_features=MOST_TERMS, dtype=np.float32)
        terms = self._tfidf.fit_transform(outputs)
        if terms.shape[1] <= WIDTH:
            self._axes = np.eye(terms.shape[1], dtype=np.float32)
        else:
            self._axes = randomized_svd(terms, WIDTH, n_iter=2, random_state=0)[2].T.copy()

    def __call__(self, outputs: Sequence[str]) -> Tensor:
        return torch.from_numpy(self._tfidf.transform(outputs) @ self._axes)

    def likeness(self, outputs: Sequence[str], others: Sequence[str]) -> Tensor:
        """Cosines before the reduction, which loses the rare words."""
        return torch.from_numpy((self._tfidf.transform(outputs) @ self._tfidf.transform(others).T).toarray())
