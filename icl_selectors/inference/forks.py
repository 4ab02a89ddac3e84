"""A model's own cache, copied where sequences part. It serves models whose layers cannot take a packed tree.

Padding would enter a recurrent layer's state, so all the rows of a cache always hold the same number of tokens.
"""

import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers import Cache

from icl_selectors.inference.limits import Limits
from icl_selectors.inference.model_call import call_model
from icl_selectors.inference.network import UnsuitableModelError
from icl_selectors.inference.tokens import as_tokens, shared_length
from icl_selectors.inference.traits import resumes_only_stepwise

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
