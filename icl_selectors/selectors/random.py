"""The baseline."""

import functools
import math
from collections.abc import Collection
from itertools import islice
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from icl_selectors.encoding.banned import as_mask
from icl_selectors.errors import log
from icl_selectors.examples import Selection
from icl_selectors.selection.exclusions import narrowing
from icl_selectors.selection.options import Options
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned, BaseSelector

_SLOW_PAIRS = 10**8  # of a doc and a row. Shuffling for so many takes seconds.


class RandomOptions(Options):
    draw: Literal["shuffle", "stream"] | None = Field(
        None,
        description="stream gives other shots than shuffle, and is far quicker under balance=true on a large pool; "
        "default: stream with same=, other= or max_similarity=, and otherwise shuffle",
    )


class RandomSelector(BaseSelector[RandomOptions]):
    """A seeded draw for each query."""

    name = "random"
    learns_from_outputs = False

    @property
    def _streams(self) -> bool:
        asked = getattr(self.options, "draw", None)  # a subclass may have options of its own
        return asked == "stream" if asked else bool(narrowing(self.options))

    def _learn(self) -> None:
        is_slow = self.options.balance and len(self.pool) * len(self.context.withheld) > _SLOW_PAIRS
        if is_slow and not self._streams and "draw" not in self.options.given():
            log.warning(
                f"{self.context.task}: random with balance=true shuffles the pool for each doc and label. "
                "Pass draw=stream, which is far quicker and draws other shots."
            )

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        draw = self._streamed if self._streams else self._shuffled
        drawn = [draw(self.generator(query), k, skip) for query, skip in zip(queries, banned, strict=True)]
        return [Selection(rows, [0.0] * len(rows)) for rows in drawn]

    def _shuffled(self, random: np.random.Generator, k: int, banned: Collection[int]) -> list[int]:
        """It draws as many rows as are banned, so it takes that long, and any ban moves the whole draw."""
        rows = random.choice(len(self.pool), min(len(self.pool), k + len(banned)), replace=False)
        return list(islice((row for row in map(int, rows) if row not in banned), k))

    def _streamed(self, random: np.random.Generator, k: int, banned: Collection[int]) -> list[int]:
        """The first open rows on a walk through the shuffled pool. Banning any other row changes nothing."""
        size, closed = len(self.pool), as_mask(banned, len(self.pool))
        (order, places), start = _shuffle(self.seed, size), int(random.integers(size))
        while math.gcd(stride := int(random.integers(size)), size) > 1:  # or the walk would miss rows
            pass
        rows = order[(start + stride * np.arange(min(size, 32 * k))) % size]
        if len(rows := rows[~closed[rows]]) < k:  # few are open, so work out when the walk gets to each
            rows = np.flatnonzero(~closed)
            rows = rows[np.argsort((places[rows] - start) * pow(stride, -1, size) % size)]
        return rows[:k].tolist()


@functools.lru_cache(maxsize=1)
def _shuffle(seed: int, size: int) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The rows in a random order, and each one's place in it."""
    order = np.random.default_rng([seed, 5]).permutation(size)
    return order, np.argsort(order)
