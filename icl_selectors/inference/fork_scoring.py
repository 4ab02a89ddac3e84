"""Log-likelihoods on forked caches: a prompt runs once, and its choices go on from copies of its cache."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from icl_selectors.inference.forks import Fork, after_shared_prefixes
from icl_selectors.inference.head import read_by_rows
from icl_selectors.inference.limits import Limits, halving_on_memory_errors
from icl_selectors.inference.scoring import Score, ScoreRequest, added_up


@dataclass
class _Leaf:
    """One row for the model. It also answers the requests whose input is a prefix of its own."""

    string: str
    first_scored: int
    requests: dict[int, ScoreRequest]


def score_on_forks(
    model: Any, requests: Sequence[ScoreRequest], limits: Limits, softmax_dtype: torch.dtype | None = None
) -> Iterator[tuple[int, Score]]:
    """Yield (request number, score) as the results come, in no particular order."""
    return halving_on_memory_errors(partial(_score, model, softmax_dtype), requests, limits)


@torch.inference_mode()
def _score(
    model: Any, softmax_dtype: torch.dtype | None, requests: Sequence[ScoreRequest], limits: Limits
) -> Iterator[tuple[int, Score]]:
    leaves = _leaves_by_stem(requests)
    memory = limits.cache_bytes // 4
    for shared, stems in after_shared_prefixes(Fork.empty(model), sorted(leaves), limits):
        most_stems = shared.most_copies(1, len(stems[-1]), memory // 2)
        for batch in _stem_batches(stems, leaves, shared.length, most_stems, limits):
            rows = [(row, leaf) for row, stem in enumerate(batch) for leaf in leaves[stem]]
            fork = shared.copy([0] * len(batch))
            if len(rows) > len(batch) or len(batch[0]) - fork.length > limits.piece:
                fork.advance(batch, len(batch[0]), limits)  # the longer stems end in their leaves
            most_leaves = fork.most_copies(len(batch), max(len(leaf.string) for _, leaf in rows), memory)
            for part in _leaf_batches(rows, fork.length, most_leaves, limits):
                yield from _read(fork.copy([row for row, _ in part]), [leaf for _, leaf in part], limits, softmax_dtype)


def _leaves_by_stem(requests: Sequence[ScoreRequest]) -> dict[str, list[_Leaf]]:
    """A stem is a context without its last token, which must run with the choice because its logits are needed."""
    leaves: dict[str, list[_Leaf]] = defaultdict(list)
    for string, number in sorted(((each.string, number) for number, each in enumerate(requests)), reverse=True):
        first_scored = len(requests[number].context) - 1
        siblings = leaves[string[:first_scored]]
        if not (siblings and siblings[-1].string.startswith(string)):
            siblings.append(_Leaf(string, first_scored, {}))
        siblings[-1].requests[number] = requests[number]
    return leaves


def _stem_batches(
    stems: list[str], leaves: dict[str, list[_Leaf]], cached: int, most: int, limits: Limits
) -> Iterator[list[str]]:
    """Stems of nearly one length, shortest first. What one has beyond the shortest is paid for by every leaf."""
    batch: list[str] = []
    rows = 0
    for stem in stems:
        rows += len(leaves[stem])
        if batch and (
            len(batch) == most
            or (len(batch) + 1) * (len(stem) + 1 - cached) > limits.tokens
            or rows * (len(stem) - len(batch[0])) > limits.tokens // 8
        ):
            yield batch
            batch, rows = [], len(leaves[stem])
        batch.append(stem)
    yield batch


def _leaf_batches(
    rows: list[tuple[int, _Leaf]], cached: int, most: int, limits: Limits
) -> Iterator[list[tuple[int, _Leaf]]]:
    batch: list[tuple[int, _Leaf]] = []
    scored = 0
    for row, leaf in sorted(rows, key=lambda row: len(row[1].string)):
        own = len(leaf.string) - leaf.first_scored
        is_full = (len(batch) + 1) * (len(leaf.string) - cached) > limits.tokens or scored + own > limits.logit_rows
        if batch and (is_full or len(batch) == most):
            yield batch
            batch, scored = [], 0
        batch.append((row, leaf))
        scored += own
    yield batch


def _read(
    fork: Fork, leaves: list[_Leaf], limits: Limits, softmax_dtype: torch.dtype | None
) -> Iterator[tuple[int, Score]]:
    width = max(len(leaf.string) for leaf in leaves) - fork.length
    asked = [(row, leaf, each) for row, leaf in enumerate(leaves) for each in leaf.requests.values()]
    places = [
        row * width + leaf.first_scored - fork.length + np.arange(len(each.continuation)) for row, leaf, each in asked
    ]
    wanted, rows = np.unique(np.concatenate(places), return_inverse=True)
    logits = fork.run([leaf.string for leaf in leaves], wanted)
    tokens = [each.continuation for *_, each in asked]
    scores = added_up(read_by_rows(logits, rows, np.concatenate(tokens), limits.logit_rows, softmax_dtype), tokens)
    return zip((number for leaf in leaves for number in leaf.requests), scores, strict=True)
