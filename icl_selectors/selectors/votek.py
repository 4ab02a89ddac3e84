"""Fast vote-k (Su et al. 2022): rows that many others are near to, from different parts of the pool."""

from collections.abc import Collection

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from icl_selectors.encoding.banned import as_mask
from icl_selectors.encoding.search import nearest
from icl_selectors.encoding.vectors import BLOCK, Vectors
from icl_selectors.examples import Selection
from icl_selectors.selection.pool import sample_rows
from icl_selectors.selectors.base import QUERY_BLOCK
from icl_selectors.selectors.knn import EmbedderOptions
from icl_selectors.selectors.one_set import OneSetSelector

NEIGHBOURS, SAMPLE = 150, 3000  # the authors' settings
DISCOUNT = 10


class VoteKOptions(EmbedderOptions):
    sample: int = Field(SAMPLE, ge=2, le=50_000, description="a seeded sample of this many rows votes and stands")
    neighbours: int | None = Field(
        None, ge=1, le=1000, description="a row votes for this many; default: 150, or a twentieth of a small sample"
    )


class VoteKSelector(OneSetSelector[VoteKOptions]):
    """One set for all docs: each row votes for its neighbours, and counts for less once one of them is taken."""

    name = "votek"
    options_type = VoteKOptions

    def _index(self) -> None:
        """The graph is of the sample alone, since one of the whole pool would take quadratic time."""
        super()._index()
        self._rows = np.array(sample_rows(len(self.pool), self.options.sample, self.seed))
        size, sample = len(self._rows), self.vectors.take(self._rows.tolist())
        wanted = self.options.neighbours or min(NEIGHBOURS, max(1, size * NEIGHBOURS // SAMPLE))
        self.facts["neighbours"] = count = min(wanted, size - 1)
        standing, ballots = Vectors(sample.split(BLOCK).__getitem__, size), np.empty((size, count), np.intp)
        for start in range(0, size, QUERY_BLOCK):
            voters = sample[start : start + QUERY_BLOCK]
            found = nearest(standing, voters, count, [{start + place} for place in range(len(voters))])
            ballots[start : start + QUERY_BLOCK] = [near.ids for near in found]
        votes = (np.ones(ballots.size), (ballots.ravel(), np.arange(size).repeat(count)))
        self._votes = csr_array(votes, shape=(size, size))  # who is voted for x who votes

    def _choose(self, k: int, banned: Collection[int]) -> Selection:
        closed = as_mask(banned, len(self.pool))
        standing, weights = ~closed[self._rows], np.ones(len(self._rows))
        picks: dict[int, float] = {}
        for _ in range(min(k, int(standing.sum()))):
            tally = np.where(standing, self._votes @ weights, -1)
            winner = int(tally.argmax())
            picks[int(self._rows[winner])] = float(tally[winner])
            weights[self._votes[[winner]].indices] /= DISCOUNT
            standing[winner], weights[winner] = False, 0
        closed[self._rows] = True  # where the sample has too few rows, as of a rare label, the others fill in
        picks |= dict.fromkeys(np.flatnonzero(~closed)[: k - len(picks)].tolist(), 0.0)
        return Selection(list(picks), list(picks.values()))
