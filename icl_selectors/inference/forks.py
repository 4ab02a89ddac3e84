"""A model's own cache, copied where sequences part. It serves models whose layers cannot take a packed tree.

Padding would enter a recurrent layer's state, so all the rows of a cache always hold the same number of tokens.
"""

import copy
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from more_itertools import map_reduce
from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers import Cache

from icl_selectors.inference.linear import added_up, read_by_rows
from icl_selectors.inference.models import call_model, resumes_only_stepwise
from icl_selectors.inference.network import Limits, UnsuitableModelError
from icl_selectors.inference.requests import Generated, GenerationRequest, Score, ScoreRequest, as_tokens, shared_length

LEAST_SHARED = 16  # tokens; a shorter common prefix is not worth a cache of its own
_ONE_ROW = np.zeros(1, dtype=np.int64)


@dataclass
class Fork:
    """What a model remembers of one or more rows, each of `length` tokens."""

    model: Any
    stepwise: bool  # whether the model can go on from a cache only one token at a time
    length: int = 0
    _cache: dict[str, Any] = field(default_factory=dict)  # under the model's own keyword, which varies

    @classmethod
    def empty(cls, model: Any) -> "Fork":
        return cls(model, resumes_only_stepwise(model))

    def copy(self, rows: Sequence[int]) -> "Fork":
        """A row may be asked for several times."""
        other = Fork(self.model, self.stepwise, self.length, copy.deepcopy(self._cache))
        other.keep(rows)
        return other

    def keep(self, rows: Sequence[int]) -> None:
        for cache in self._cache.values():
            cache.reorder_cache(torch.tensor(rows))

    def run(self, strings: Sequence[str], wanted: np.ndarray = _ONE_ROW) -> Tensor:
        """Feed each row the rest of its string. `wanted` are places in that matrix of tokens, row after row.

        Short rows are padded at the end, which changes no wanted logit but spoils their cache.
        """
        longest = max(map(len, strings))
        tokens = np.array([as_tokens(string.ljust(longest, string[-1])[self.length :]) for string in strings])
        if not (self.stepwise and self.length):
            return self._call(tokens, wanted)
        steps = [self._call(column[:, None], np.arange(len(tokens))) for column in tokens.T]
        return torch.stack(steps, dim=1).flatten(0, 1)[wanted]

    def _call(self, tokens: np.ndarray, wanted: np.ndarray) -> Tensor:
        output = call_model(self.model, tokens, wanted, use_cache=True, **self._cache)
        self._cache = {name: value for name, value in output.items() if isinstance(value, Cache)}
        if not self._cache:
            raise UnsuitableModelError("it returns no cache")
        self.length += tokens.shape[1]
        return output.logits[0]

    def advance(self, strings: Sequence[str], length: int, limits: Limits) -> None:
        """Bring every row to `length` tokens of its string."""
        while self.length < length:
            stop = min(length, self.length + max(1, limits.piece // len(strings)))
            self.run([string[: length if self.stepwise else stop] for string in strings])

    def most_copies(self, rows: int, length: int, memory: int) -> int:
        """How many rows of `length` tokens fit in `memory`, judging by the `rows` that this cache has now."""
        if not self.length:
            return sys.maxsize
        layers = [vars(layer) for cache in self._cache.values() for layer in cache.layers]
        growing = _bytes([(layer.get("keys"), layer.get("values")) for layer in layers])  # recurrent states do not grow
        return max(1, int(memory * rows / (_bytes(layers) + growing * (length / self.length - 1))))


def _bytes(nested: object) -> int:
    return sum(part.nbytes for part in tree_leaves(nested) if isinstance(part, Tensor))


def after_shared_prefixes(fork: Fork, strings: Sequence[str], limits: Limits) -> Iterator[tuple[Fork, list[str]]]:
    """Run each prefix that enough of the strings share, once. Yield its fork, and the strings that go on from there.

    The strings are sorted and distinct, and all start with what `fork` holds.
    """
    loose: list[str] = []
    pending = [[string] for string in strings] if fork.stepwise else _runs(strings, fork.length)
    while pending:
        run = pending.pop()
        common = shared_length(run[0], run[-1])
        if len(run) == 1:
            loose += run
        elif (len(run) - 1) * (common - fork.length) >= limits.tokens // 4:  # it costs a pass, and splits a batch
            deeper = fork.copy([0])
            deeper.advance(run[:1], common, limits)
            yield from after_shared_prefixes(deeper, run, limits)
            del deeper
        else:
            pending += _runs(run, common)
    if loose:
        yield fork, sorted(loose, key=len)


def _runs(strings: Sequence[str], known: int) -> list[list[str]]:
    """Neighbours that share clearly more than their first `known` tokens."""
    runs: list[list[str]] = []
    for string in strings:
        if runs and shared_length(runs[-1][-1], string) >= known + LEAST_SHARED:
            runs[-1].append(string)
        else:
            runs.append([string])
    return runs


@dataclass
class _Leaf:
    """One row for the model. It also answers the requests whose input is a prefix of its own."""

    string: str
    first_scored: int
    requests: dict[int, ScoreRequest]


@torch.inference_mode()
def score_on_forks(
    model: Any, requests: Sequence[ScoreRequest], limits: Limits, softmax_dtype: torch.dtype | None = None
) -> Iterator[tuple[int, Score]]:
    """Yields (request number, score). A prompt runs once, and its choices go on from copies of its cache."""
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


@torch.inference_mode()
def generate_on_forks(model: Any, requests: Sequence[GenerationRequest], limits: Limits) -> Iterator[Generated]:
    """There are no drafts, because a recurrent state cannot take a token back."""
    by_stem = map_reduce(range(len(requests)), lambda number: requests[number].string[:-1])
    for shared, stems in after_shared_prefixes(Fork.empty(model), sorted(by_stem), limits):
        waiting = [number for stem in stems for number in by_stem[stem]]
        if not (measured := shared).length:  # an empty cache does not show its size
            measured = Fork.empty(model)
            measured.run([requests[waiting[0]].string[:1]])
        most = min(limits.sequences, measured.most_copies(1, len(requests[waiting[-1]]), limits.cache_bytes))
        while waiting:
            # A longer prompt catches up a token a step, which pays only while a batch of its own would take longer.
            first = requests[waiting[0]]
            longest = len(first.prompt) + first.max_new_tokens // 2
            batch = {number: requests[number] for number in waiting[:most] if len(requests[number].prompt) <= longest}
            del waiting[: len(batch)]
            yield from _decode(shared.copy([0] * len(batch)), batch, limits)


def _decode(fork: Fork, requests: dict[int, GenerationRequest], limits: Limits) -> Iterator[Generated]:
    strings = {number: request.string for number, request in requests.items()}
    fork.advance(list(strings.values()), min(map(len, strings.values())) - 1, limits)
    while strings:
        numbers = list(strings)
        logits = fork.run([string[: fork.length + 1] for string in strings.values()], np.arange(len(numbers)))
        for number, token in zip(numbers, logits.argmax(dim=-1).tolist(), strict=True):
            if len(strings[number]) == fork.length:  # otherwise it is still reading its prompt
                strings[number] += chr(token)
                if requests[number].is_complete(strings[number]):
                    yield number, as_tokens(strings.pop(number)[len(requests[number].prompt) :])
        if 0 < len(strings) < len(numbers):
            fork.keep([row for row, number in enumerate(numbers) if number in strings])
