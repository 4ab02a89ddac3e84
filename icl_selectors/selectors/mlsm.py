"""Multi-level similarity maximisation: several layers vote, weighted for each query by how well they agree."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeVar

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from icl_selectors import cache
from icl_selectors.encoding.vectors import cka
from icl_selectors.examples import Example
from icl_selectors.selection.options import EncoderOptions
from icl_selectors.selection.pool import sample_rows
from icl_selectors.selection.query import Query, typed_queries
from icl_selectors.selectors.base import QUERY_BLOCK
from icl_selectors.selectors.dense import DenseSelector

CKA_ROWS, MEDOID_STARTS = 1000, 100
# The CKA sample needs every layer, and the pool only the experts. Up to this many rows, it is quicker to keep every
# layer of the whole pool than to encode the sample twice.
ENCODED_ONCE = 8192
SOURCE_ROWS = 2048  # queries draw from one sample of the pool, so their cost does not grow with it
TRAINING_ROWS, VALIDATION_ROWS, ROWS_A_STEP = 256, 64, 32
STEPS, PATIENCE, RATE = 24, 8, 0.1


class MLSMOptions(EncoderOptions):
    n_layers: int = Field(3, ge=1, description="how many layers act as experts")
    tau: float = Field(0.01, ge=1e-6, description="temperature of the experts' distributions")
    batch: int = Field(1, ge=1, description="this many consecutive queries share their weights")
    weights: Literal["learned", "uniform"] = Field("learned", description="how the experts are weighted")
    agreement: Literal["cosine", "dot"] = Field("cosine", description="how ensemble and expert are compared")


MLSMOptionsT = TypeVar("MLSMOptionsT", bound=MLSMOptions)


class MLSMSelector(DenseSelector[MLSMOptionsT]):
    """A weighted mix of cosines from low, middle and high layers. No training and no LLM call."""

    name = "mlsm"
    layers: list[int]  # 1 is the first transformer layer

    @property
    def block_size(self) -> int:
        return max(1, QUERY_BLOCK // self.options.batch) * self.options.batch

    def weights(self, queries: Sequence[str | Example]) -> NDArray[np.float32]:
        """Queries x layers. Each row sums to 1."""
        if not hasattr(self, "layers"):
            raise self._not_fitted()
        texts = typed_queries(queries)
        found = [torch.empty(0, len(self.layers))]
        with cache.transient():
            for block in chunked(texts, self.block_size):
                found.append(self._weights(block, self.encoder.encode(block, self.layers)).cpu())
        return torch.cat(found).numpy()

    def _idle_options(self) -> dict[str, str]:
        of_fitting = ("tau", "batch", "agreement") if self.options.weights == "uniform" else ()
        return super()._idle_options() | dict.fromkeys(of_fitting, "weights=uniform fits no weights")

    def _index(self) -> None:
        self.layers = self.facts["layers"] = self._expert_layers()
        self.vectors = self.encoder.vectors(self.pool.inputs, self.layers)
        source = self.vectors.take(sample_rows(len(self.pool), SOURCE_ROWS, self.seed))
        self._source = source.permute(1, 2, 0).contiguous()

    def _expert_layers(self) -> list[int]:
        # A fixed sample: the layers belong to the pool, and another seed should not have to encode it again.
        rows = sample_rows(len(self.pool), CKA_ROWS, 0)
        texts, every_layer = [self.pool.inputs[row] for row in rows], range(1, self.encoder.depth + 1)
        is_small = len(self.pool) <= ENCODED_ONCE
        key = cache.digest("layers", self.encoder.identity, texts, self.options.n_layers)

        def compute() -> tuple[list[int], float]:
            started = time.perf_counter()
            if is_small:
                vectors = self.encoder.vectors(self.pool.inputs, every_layer, unit=False).take(rows)
            else:
                vectors = self.encoder.encode(texts, every_layer, unit=False)
            cache.note_cost(key, 0)
            return medoid_layers(cka(vectors.unbind(1)), self.options.n_layers), time.perf_counter() - started

        layers, seconds = cache.remember(key, compute)
        cache.note_cost(key, 0 if is_small else seconds)  # a small pool's vectors carry the cost
        return list(layers)

    def _query_vectors(self, queries: list[Query]) -> Tensor:
        vectors = self.encoder.encode(queries, self.layers)
        return vectors * self._weights(queries, vectors)[..., None]

    def _weights(self, queries: list[Query], vectors: Tensor) -> Tensor:
        available = self._source.shape[-1]
        drawn = min(available, TRAINING_ROWS + VALIDATION_ROWS)
        if self.options.weights == "uniform" or drawn < 5:
            return vectors.new_full(vectors.shape[:2], 1 / len(self.layers))
        rows = np.stack([self.generator(query).choice(available, drawn, replace=False) for query in queries])
        cosines = (vectors.transpose(0, 1) @ self._source).transpose(0, 1)
        cosines = cosines.take_along_dim(torch.as_tensor(rows, device=vectors.device)[:, None], dim=2)
        validation, training = (cosines / self.options.tau).tensor_split([drawn // 5], dim=2)
        weights = fit_weights(training.cpu(), validation.cpu(), self.options.batch, self.options.agreement)
        return weights.to(vectors.device)


def medoid_layers(similarity: Tensor, count: int) -> list[int]:
    """The most frequent result of k-medoids from random starts."""
    import kmedoids

    if count >= len(similarity):
        return list(range(1, len(similarity) + 1))
    distances = (1 - similarity).clamp(min=0).fill_diagonal_(0).double().numpy()
    starts = (np.random.default_rng(seed).choice(len(distances), count, replace=False) for seed in range(MEDOID_STARTS))
    results = Counter(tuple(sorted(set(kmedoids.fastpam1(distances, start).medoids.tolist()))) for start in starts)
    return [layer + 1 for layer in results.most_common(1)[0][0]]


def agreement(weights: Tensor, logits: Tensor, measure: str) -> Tensor:
    """For each query, the ensemble's agreement with each expert, summed. `logits` is queries x experts x rows."""
    experts = logits.softmax(-1)
    ensemble = (weights[..., None] * logits).sum(1, keepdim=True).softmax(-1)
    if measure == "cosine":
        experts, ensemble = normalize(experts, dim=-1), normalize(ensemble, dim=-1)
    return (experts * ensemble).sum((1, 2))


@torch.inference_mode(False)
@torch.enable_grad()
def fit_weights(training: Tensor, validation: Tensor, batch: int, measure: str) -> Tensor:
    """Adam on all the queries at once. Each group of `batch` keeps its weights from its best validation step."""
    training = training.clone()  # the caller's may be an inference tensor
    groups = torch.arange(len(training)) // batch
    logits = torch.zeros(int(groups[-1]) + 1, training.shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=RATE)
    best, best_score = logits.detach().clone(), torch.full([len(logits)], -torch.inf)
    waited = torch.zeros(len(logits))
    batches = training.split(ROWS_A_STEP, dim=2)
    for step in range(STEPS):
        optimizer.zero_grad()
        (-agreement(logits.softmax(-1)[groups], batches[step % len(batches)], measure).sum()).backward()
        optimizer.step()
        with torch.no_grad():
            scores = agreement(logits.softmax(-1)[groups], validation, measure)
            score = torch.zeros(len(logits)).index_add_(0, groups, scores)
            better = (score > best_score) & (waited < PATIENCE)
            best[better], best_score[better] = logits[better], score[better]
            waited = torch.where(better, 0, waited + 1)
    return best.softmax(-1)[groups]
