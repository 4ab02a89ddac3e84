"""Log-likelihoods of continuations, with every shared prefix computed once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.head import Reading, read_by_rows, read_by_words
from icl_selectors.inference.limits import Limits, halving_on_memory_errors
from icl_selectors.inference.network import Network, Stored
from icl_selectors.inference.prefix_tree import Path, TreeBatch, in_pieces, tree_batches
from icl_selectors.inference.tokens import as_string
from icl_selectors.inference.transfer import on_device

Score = tuple[float, bool]  # the log-likelihood, and whether greedy decoding gives the continuation

# A few rows cost the head as much as dozens, so batches wait for each other, but not so long that progress stalls.
MAX_WAITING_BATCHES = 16


@dataclass(frozen=True)
class ScoreRequest:
    context: Sequence[int]  # neither may be empty
    continuation: Sequence[int]

    def __len__(self) -> int:
        """How many positions it takes."""
        return len(self.context) + len(self.continuation) - 1

    @property
    def string(self) -> str:
        """The model's input: the last token is predicted, never fed."""
        return as_string(self.context) + as_string(self.continuation[:-1])

    def tokens_after(self, start: int, stop: int) -> list[int]:
        """The tokens that these positions predict."""
        return [*self.context, *self.continuation][start + 1 : stop + 1]


def score(
    network: Network, requests: Sequence[ScoreRequest], limits: Limits, softmax_dtype: torch.dtype | None = None
) -> Iterator[tuple[int, Score]]:
    """Yield (request number, score) as the results come, in no particular order."""
    return halving_on_memory_errors(partial(_score, network, softmax_dtype), requests, limits)


class _TreeStore:
    """Keeps only the keys and values that the next batch inherits: the rest is dropped layer by layer."""

    def __init__(self, batch: TreeBatch, inheritance: dict[tuple[int, str], Tensor], device: torch.device) -> None:
        self._inherited = batch.inherited
        self._inheritance = inheritance
        self._prefix = batch.lanes[0].prefix
        self._bequeathed_prefix = min(self._prefix, len(batch.bequest))
        self._bequest = on_device(batch.bequest[self._prefix :] - self._prefix, device)
        self._lane_nodes = on_device(batch.lane_nodes - self._prefix, device)

    def __call__(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Stored, Stored]:
        return self._store((layer, "keys"), keys), self._store((layer, "values"), values)

    def _store(self, name: tuple[int, str], fresh: Tensor) -> Stored:
        old = self._inheritance.get(name, fresh[:0])
        nodes = torch.cat((old[self._prefix : self._inherited], fresh)) if self._inherited > self._prefix else fresh
        kept = old[: self._bequeathed_prefix]
        if len(self._bequest) or len(kept) < len(old):
            self._inheritance[name] = torch.cat((kept, nodes.index_select(0, self._bequest.to(nodes.device))))
        if len(self._lane_nodes) > 1:
            nodes = nodes.index_select(0, self._lane_nodes.flatten().to(nodes.device))
        by_lane = nodes.unflatten(0, self._lane_nodes.shape)
        return Stored(old[None, : self._prefix].transpose(1, 2), by_lane.transpose(1, 2))


@torch.inference_mode()
def _score(
    network: Network, softmax_dtype: torch.dtype | None, requests: Sequence[ScoreRequest], limits: Limits
) -> Iterator[tuple[int, Score]]:
    """Adds up the pieces of each request. They come in order, because a string sorts after its prefixes."""
    so_far: dict[int, Score] = {}
    for path, (value, is_greedy) in _score_pieces(network, softmax_dtype, requests, limits):
        request = requests[path.request]
        if len(path.string) >= len(request.context):
            earlier, was_greedy = so_far.pop(path.request, (0.0, True))
            so_far[path.request] = earlier + value, was_greedy and is_greedy
        if len(path.string) == len(request):
            yield path.request, so_far.pop(path.request)


def _score_pieces(
    network: Network, softmax_dtype: torch.dtype | None, requests: Sequence[ScoreRequest], limits: Limits
) -> Iterator[tuple[Path, Score]]:
    whole = [Path(number, request.string, len(request.context) - 1) for number, request in enumerate(requests)]
    paths = in_pieces(whole, limits.piece)
    inheritance: dict[tuple[int, str], Tensor] = {}
    batches: list[TreeBatch] = []
    outputs: list[Tensor] = []
    remaining = len(paths)
    most_waiting, row_budget = (MAX_WAITING_BATCHES, math.inf) if network.defers_head else (1, limits.logit_rows)
    for batch in tree_batches(paths, limits, row_budget):
        store = _TreeStore(batch, inheritance, network.device)
        batches.append(batch)
        outputs.append(network.outputs(batch.tokens, batch.lanes, store, padded=limits.padded_attention))
        remaining -= len(batch.paths)
        offsets = np.cumsum([0, *map(len, outputs)])
        if offsets[-1] >= limits.logit_rows or len(batches) == most_waiting or not remaining:
            done = [path for batch in batches for path in batch.paths]
            rows = np.concatenate([batch.scored_rows + offsets[place] for place, batch in enumerate(batches)])
            tokens = [requests[path.request].tokens_after(path.first_scored, len(path.string)) for path in done]
            joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
            scores = added_up(_read(network, joined, rows, np.concatenate(tokens), limits, softmax_dtype), tokens)
            del joined  # these may be logits, which must not outlive their pass
            batches, outputs = [], []
            yield from zip(done, scores, strict=True)


def _read(
    network: Network, outputs: Tensor, rows: np.ndarray, targets: np.ndarray, limits: Limits, dtype: torch.dtype | None
) -> Reading:
    head = network.plain_head
    if head is not None and len(outputs) > limits.logit_rows and head.dtype == (dtype or head.dtype) == torch.float32:
        return read_by_words(outputs, rows, targets, head)
    return read_by_rows(outputs, rows, targets, limits.logit_rows, dtype, network.logits)


def added_up(reading: Reading, continuations: Sequence[Sequence[int]]) -> list[Score]:
    """The reading is of the continuations' tokens, one after another."""
    firsts = np.cumsum([0, *map(len, continuations[:-1])])
    totals = np.add.reduceat(reading[0], firsts).tolist()
    greedy = np.logical_and.reduceat(reading[1], firsts).tolist()
    return list(zip(totals, greedy, strict=True))
