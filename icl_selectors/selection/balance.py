"""`balance=true`: the best rows of each label in equal numbers, so that counting labels tells a model nothing."""

from collections.abc import Callable, Sequence

import numpy as np

from icl_selectors.encoding.banned import OtherLabels, as_mask
from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection, input_hash
from icl_selectors.selection.labels import NO_LABELS
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Banned
from icl_selectors.selection.query import Query
from icl_selectors.selection.ranking import Ranking, Stage


class Balance(Stage):
    """`spare` is how many rows, besides its own few, a doc may be banned from."""

    def __init__(self, before: Ranking, pool: Pool, seed: int, spare: int, warn: Callable[[str], None]) -> None:
        if pool.labels is None:
            raise SelectorError(f"balance=true needs class labels, but {NO_LABELS}.")
        self.before, self._seed, self._warn = before, seed, warn
        self._rows: dict[str, set[int]] = {label: set() for label in pool.labels}
        for row, shot in enumerate(pool.shots):
            self._rows[shot.output].add(row)
        self._others = [~as_mask(rows, len(pool)) for rows in self._rows.values()]
        self._fewest = min(len(rows - pool.withheld) for rows in self._rows.values()) - spare  # no doc's answer counts

    def check(self, k: int) -> None:
        labels = len(self._rows)
        if 0 < k < labels:
            self._warn(f"there are {labels} labels for {k} shots, so each doc gets one row of its {k} nearest.")
        elif rare := {label: len(rows) for label, rows in self._rows.items() if len(rows) < k // labels}:
            counts = ", ".join(f"{label!r} has {count}" for label, count in rare.items())
            self._warn(f"balance wants {k // labels} rows of each label, but {counts}. The others fill in.")
        super().check(k)

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        return len(self._rows) * self.before.lm_calls(queries, self._most_of_a_label(k))

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        most = self._most_of_a_label(k)
        by_label = [
            self.before.rank(queries, most, [OtherLabels(others, skip) for skip in banned]) for others in self._others
        ]
        return [self._deal(query, list(found), k) for query, *found in zip(queries, *by_label, strict=True)]

    def _most_of_a_label(self, k: int) -> int:
        """Its share, unless a rare label may leave it more places."""
        return -(-k // len(self._rows)) if self._fewest > 2 * k else k

    def _deal(self, query: Query, by_label: list[Selection], k: int) -> Selection:
        """In rounds of one row a label, each in its own random order. Trimming from the end then keeps the balance."""
        random = np.random.default_rng([self._seed, input_hash(query), 2])
        by_label = [by_label[label] for label in random.permutation(len(by_label)) if by_label[label].ids]
        if k < len(by_label):
            by_label = sorted(by_label, key=lambda ranked: -ranked.scores[0])[:k]
        dealt = [
            (by_label[label].ids[turn], by_label[label].scores[turn])
            for turn in range(max((len(ranked.ids) for ranked in by_label), default=0))
            for label in random.permutation(len(by_label))
            if turn < len(by_label[label].ids)
        ][:k]
        return Selection([row for row, _ in dealt], [score for _, score in dealt])
