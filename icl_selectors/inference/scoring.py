"""Log-likelihoods of continuations, with every shared prefix computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.architectures import Decoder
from icl_selectors.inference.forward import final_states, logits
from icl_selectors.inference.limits import Limits, halving_on_memory_errors
from icl_selectors.inference.prefix_tree import Path, TreeBatch, tree_batches
from icl_selectors.inference.tokens import as_string

Score = tuple[float, bool]  # the log-likelihood, and whether greedy decoding gives the continuation

# A few rows cost the head as much as dozens, so batches wait for each other, but not so long that progress stalls.
MAX_WAITING_BATCHES = 16


@dataclass(frozen=True)
class ScoreRequest:
    context: Sequence[int]  # neither may be empty
    continuation: Sequence[int]


def score(
    decoder: Decoder, requests: Sequence[ScoreRequest], limits: Limits, softmax_dtype: torch.dtype | None = None
) -> Iterator[tuple[int, Score]]:
    """Yield (request number, score) as the results come, in no particular order."""
    return halving_on_memory_errors(partial(_score, decoder, softmax_dtype), requests, limits)


class _TreeStore:
    """Keeps only the keys and values that the next batch inherits: the rest is dropped layer by layer."""

    def __init__(self, batch: TreeBatch, inheritance: dict[int, list[Tensor]], device: torch.device) -> None:
        self._inherited = batch.inherited
        self._inheritance = inheritance
        self._bequest = torch.as_tensor(batch.bequest, device=device)
        self._lane_nodes = torch.as_tensor(batch.lane_nodes, device=device)

    def __call__(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        both = [keys, values]
        if self._inherited:
            both = [
                torch.cat((old[: self._inherited], new))
                for old, new in zip(self._inheritance[layer], both, strict=True)
            ]
        self._inheritance[layer] = [nodes.index_select(0, self._bequest) for nodes in both]
        return self._by_lane(both[0]), self._by_lane(both[1])

    def _by_lane(self, nodes: Tensor) -> Tensor:
        if len(self._lane_nodes) > 1:
            nodes = nodes.index_select(0, self._lane_nodes.flatten())
        return nodes.unflatten(0, self._lane_nodes.shape).transpose(1, 2)


@torch.inference_mode()
def _score(
    decoder: Decoder, softmax_dtype: torch.dtype | None, requests: Sequence[ScoreRequest], limits: Limits
) -> Iterator[tuple[int, Score]]:
    paths = [
        Path(number, as_string(request.context) + as_string(request.continuation[:-1]), len(request.context) - 1)
        for number, request in enumerate(requests)
    ]
    inheritance: dict[int, list[Tensor]] = {}
    waiting: list[tuple[TreeBatch, Tensor]] = []
    remaining = len(paths)
    for batch in tree_batches(paths, limits.tokens):
        store = _TreeStore(batch, inheritance, decoder.device)
        waiting.append((batch, final_states(decoder, batch.tokens, batch.lanes, store, padded=limits.padded_attention)))
        remaining -= len(batch.paths)
        rows = sum(len(states) for _, states in waiting)
        if rows >= limits.logit_rows or len(waiting) == MAX_WAITING_BATCHES or not remaining:
            yield from _read_scores(decoder, requests, waiting, limits.logit_rows, softmax_dtype)
            waiting.clear()


def _read_scores(
    decoder: Decoder,
    requests: Sequence[ScoreRequest],
    batches: list[tuple[TreeBatch, Tensor]],
    max_rows: int,
    softmax_dtype: torch.dtype | None,
) -> Iterator[tuple[int, Score]]:
    numbers = [path.request for batch, _ in batches for path in batch.paths]
    continuations = [requests[number].continuation for number in numbers]
    offsets = np.cumsum([0, *(len(states) for _, states in batches)])
    rows = np.concatenate([batch.scored_rows + offsets[place] for place, (batch, _) in enumerate(batches)])
    targets = np.concatenate(continuations)

    states = torch.cat([states for _, states in batches])
    log_probabilities, best = np.empty(len(rows)), np.empty(len(rows), dtype=np.int64)
    start = 0
    for part in states.tensor_split(-(-len(states) // max_rows)):
        here = np.flatnonzero((start <= rows) & (rows < start + len(part)))
        row, target = torch.as_tensor(np.stack((rows[here] - start, targets[here])), device=decoder.device)
        distributions = logits(decoder, part).log_softmax(dim=-1, dtype=softmax_dtype)
        log_probabilities[here] = distributions[row, target].double().cpu().numpy()
        best[here] = distributions.argmax(dim=-1)[row].cpu().numpy()
        del distributions  # before the next part's logits are made
        start += len(part)

    firsts = np.cumsum([0, *map(len, continuations[:-1])])
    totals = np.add.reduceat(log_probabilities, firsts).tolist()
    greedy = np.logical_and.reduceat(best == targets, firsts).tolist()
    return zip(numbers, zip(totals, greedy, strict=True), strict=True)
