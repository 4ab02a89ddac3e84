"""`hedge=true`: which labels are likely for a query, by the forecast's probabilities, calibrated by leave-one-out."""

import math
from collections.abc import Sequence

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from icl_selectors.selectors.forecast.output_features import OutputFeatures

TEMPERATURES = (1e-3, 1e3)
ODDS = 3  # a label is likely unless the best is more than this many times as probable. From benchmarks/hedge/tune.py


class Hedge:
    """Learns from the leave-one-out forecasts of rows that have these `labels`. `offered` are those of all rows."""

    def __init__(
        self, features: OutputFeatures, left_out: Tensor, labels: Sequence[str], offered: Sequence[str]
    ) -> None:
        self.labels = sorted(set(labels))
        place = {label: number for number, label in enumerate(self.labels)}
        self._vectors, own = features(self.labels), torch.tensor([place[label] for label in labels])
        # A label that only evaluation docs have must not sway the forecast, so it is never likely.
        self._offered = torch.tensor([place.get(label, len(place)) for label in offered])
        self._temperature = fit_temperature(left_out @ self._vectors.T, own)
        likely = self._likely(left_out)
        self.facts = {
            "temperature": round(self._temperature, 4),
            "share_unsure": round((likely.sum(1) > 1).float().mean().item(), 4),
            "share_with_likely_label": round(likely[range(len(own)), own].float().mean().item(), 4),
        }

    def probabilities(self, forecasts: Tensor) -> Tensor:
        """Queries x `labels`."""
        return (forecasts.cpu() @ self._vectors.T / self._temperature).softmax(1)

    def doubts(self, forecasts: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each query has several likely labels, and queries x offered labels, true for the unlikely ones."""
        likely = self._likely(forecasts)
        return likely.sum(1, keepdim=True) > 1, ~pad(likely, (0, 1))[:, self._offered]

    def _likely(self, forecasts: Tensor) -> Tensor:
        probabilities = self.probabilities(forecasts)
        return ODDS * probabilities >= probabilities.amax(1, keepdim=True)


def fit_temperature(scores: Tensor, labels: Tensor) -> float:
    """The one under which the softmax of each row's scores makes its label most probable.

    The labels are smoothed by one row's worth, or a pool with no mistake in it would make every forecast certain.
    """

    def loss(logarithm: float) -> float:
        return cross_entropy(scores.double() / math.exp(logarithm), labels, label_smoothing=1 / len(labels)).item()

    return math.exp(minimize_scalar(loss, bounds=tuple(map(math.log, TEMPERATURES)), method="bounded").x)
