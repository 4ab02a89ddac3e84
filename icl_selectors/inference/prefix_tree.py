"""Packs sequences to be scored into batches in which every shared prefix appears once.

Sorted sequences are a depth-first walk of their prefix tree, so each adds only what follows the part that it shares
with the one before. A token of the tree is a "node"; a batch's first nodes are inherited from the previous batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from icl_selectors.inference.lanes import Lane
from icl_selectors.inference.limits import Limits
from icl_selectors.inference.tokens import as_tokens, pieces, shared_length

LONGEST_BRANCH = 256  # a longer path opens a lane, where it is a plain sequence and needs no mask


@dataclass(frozen=True)
class Path:
    request: int
    string: str  # the model's input
    first_scored: int  # logits are needed from this position on


@dataclass(frozen=True)
class TreeBatch:
    paths: Sequence[Path]
    inherited: int  # how many nodes come from the previous batch's bequest
    tokens: list[int]  # of the other nodes
    lanes: list[Lane]
    lane_nodes: np.ndarray  # lanes x longest lane, padded; the nodes before all these are the lanes' prefix
    scored_rows: np.ndarray  # for each scored position, path by path, its row among the wanted tokens
    bequest: np.ndarray  # the nodes with which the next batch begins


def in_pieces(paths: Sequence[Path], most: int) -> list[Path]:
    """Put prefixes of a path before it, so that none runs more than `most` tokens. They divide its scored positions.

    A piece that ends before those positions asks for the logits of its last token, which nobody needs.
    """
    cut, previous = [], ""
    for path in sorted(paths, key=lambda path: path.string):
        known = min(shared_length(previous, path.string), path.first_scored)
        for start, stop in pieces(known, len(path.string), most):
            cut.append(Path(path.request, path.string[:stop], min(max(start, path.first_scored), stop - 1)))
        previous = path.string
    return cut


def tree_batches(paths: Sequence[Path], limits: Limits, row_budget: float) -> Iterator[TreeBatch]:
    """`row_budget` bounds the positions whose logits a batch needs, unless one path alone has more."""
    paths = sorted(paths, key=lambda path: path.string)
    shared = [0, *(shared_length(first.string, second.string) for first, second in pairwise(paths)), 0]
    start = 0
    while start < len(paths):
        stop, lane_starts, prefix = _extent(paths, shared, start, limits, row_budget)
        yield _build(paths[start:stop], shared[start : stop + 1], lane_starts, prefix)
        start = stop


def _extent(
    paths: Sequence[Path], shared: list[int], start: int, limits: Limits, row_budget: float
) -> tuple[int, set[int], int]:
    """Where the batch that begins at `start` ends, which of its paths open a lane, and the length of their prefix."""
    lane_starts, budget = {0}, limits.tokens
    longest = lane_length = len(paths[start].string)
    inherited = min(shared[start], paths[start].first_scored)
    total, rows, in_all = longest - shared[start], longest - paths[start].first_scored, inherited
    for number in range(start + 1, len(paths)):
        path, common = paths[number], shared[number]
        fresh, others = len(path.string) - common, lane_length - common
        is_another_choice = common > path.first_scored
        rows += len(path.string) - path.first_scored
        still_in_all = min(in_all, common, path.first_scored)
        prefix = limits.prefix_of(still_in_all)
        # Staying in the lane means masking its other branches; a new lane means copying the common keys.
        opens_lane = fresh * others > 32 * (common - prefix) + 2048 or (others > 0 and fresh > LONGEST_BRANCH)
        padded_keys = (len(lane_starts) + opens_lane) * (max(longest, len(path.string)) - prefix)
        if (
            total >= budget + (min(longest, limits.piece) if is_another_choice else 0)
            or rows > row_budget
            or inherited - still_in_all > limits.piece  # so much of the prefix would move into a lane
            or (len(lane_starts) + opens_lane > 1 and padded_keys > 4 * (budget + longest - prefix))
        ):
            return number, lane_starts, limits.prefix_of(in_all)
        if opens_lane:
            lane_starts.add(number - start)
            lane_length = common
        lane_length += fresh
        longest = max(longest, lane_length)
        total += fresh
        in_all = still_in_all
    return len(paths), lane_starts, limits.prefix_of(in_all)


def _inheritable(paths: Sequence[Path], shared: list[int]) -> int:
    """Only keys and values are inherited, so a node whose logits are needed is computed again."""
    inherited = common = shared[0]
    for path, with_previous in zip(paths, shared, strict=False):
        common = min(common, with_previous)
        if path.first_scored < common:
            inherited = min(inherited, path.first_scored)
    return inherited


def _build(paths: Sequence[Path], shared: list[int], lane_starts: set[int], prefix: int) -> TreeBatch:
    inherited = _inheritable(paths, shared)
    branch = list(range(inherited))  # the nodes of the current path
    positions = list(range(inherited))
    subtree_ends = np.zeros(inherited + sum(len(path.string) for path in paths), dtype=np.int64)
    tokens: list[int] = []
    scored: list[int] = []
    openings: list[tuple[list[int], int]] = []  # each lane's ancestors and first node
    for number, path in enumerate(paths):
        common, next_node = shared[number] if number else inherited, len(positions)
        subtree_ends[branch[common:]] = next_node
        del branch[common:]
        if number in lane_starts:
            openings.append((branch[prefix:], next_node))
        tokens += as_tokens(path.string[common:])
        positions += range(common, len(path.string))
        branch += range(next_node, len(positions))
        scored += branch[path.first_scored :]
    subtree_ends[branch] = len(positions)

    wanted, scored_rows = np.unique(scored, return_inverse=True)
    node_positions = np.array(positions)
    stops = [first for _, first in openings[1:]] + [len(positions)]
    lanes, members = [], []
    for index, ((ancestors, first), stop) in enumerate(zip(openings, stops, strict=True)):
        nodes = np.concatenate((np.array(ancestors, dtype=np.int64), np.arange(first, stop)))
        own_wanted = nodes.searchsorted(wanted[(first <= wanted) & (wanted < stop)])
        fresh = np.arange(len(ancestors), len(nodes))
        lanes.append(Lane(index, node_positions[nodes], nodes.searchsorted(subtree_ends[nodes]), fresh, own_wanted))
        members.append(nodes)
    longest = max(map(len, members))
    lane_nodes = np.stack([np.pad(nodes, (0, longest - len(nodes)), "edge") for nodes in members])
    bequest = np.array(branch[: shared[-1]], dtype=np.int64)
    return TreeBatch(paths, inherited, tokens, lanes, lane_nodes, scored_rows, bequest)
