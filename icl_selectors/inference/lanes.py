"""Which tokens of a pass may see which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lane:
    """A tree of tokens in depth-first order, whose keys fill one row of the key tensor. A sequence is a tree too.

    All lanes of a pass go on from one prefix, which is cached, is in none of them, and may be empty.
    """

    index: int  # which row
    positions: np.ndarray  # each token's place in its sequence
    subtree_ends: np.ndarray  # token j is visible to the tokens from j up to, and without, subtree_ends[j]
    fresh: np.ndarray  # the tokens computed in this pass; the others are cached
    wanted: np.ndarray  # the fresh tokens whose logits are needed

    @classmethod
    def of_sequence(cls, index: int, length: int, first_fresh: int, first_wanted: int, prefix: int = 0) -> "Lane":
        """The arguments count from the start of the sequence."""
        places = np.arange(length - prefix)
        fresh, wanted = places[first_fresh - prefix :], places[first_wanted - prefix :]
        return cls(index, places + prefix, np.full_like(places, len(places)), fresh, wanted)

    @property
    def prefix(self) -> int:
        """The length of the prefix."""
        return int(self.positions[0])

    @property
    def trunk(self) -> int:
        """How many tokens come before the first branch ends. They form a plain sequence."""
        return int((self.positions == self.prefix + np.arange(len(self.positions))).sum())


@dataclass(frozen=True)
class Reach:
    """How far back a local layer looks: over a sliding window, or to the start of the token's own chunk."""

    size: int
    chunked: bool = False

    def earliest(self, positions: np.ndarray) -> np.ndarray:
        return positions - positions % self.size if self.chunked else positions - self.size + 1


def fresh_positions(lanes: Sequence[Lane]) -> np.ndarray:
    return np.concatenate([lane.positions[lane.fresh] for lane in lanes])


def wanted_rows(lanes: Sequence[Lane]) -> np.ndarray:
    """The places of the wanted tokens among the fresh ones."""
    return np.flatnonzero(np.concatenate([np.isin(lane.fresh, lane.wanted, kind="table") for lane in lanes]))
