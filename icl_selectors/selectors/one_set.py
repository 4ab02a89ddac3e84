"""What the selectors share that give all docs one set of shots."""

import abc
from collections.abc import Collection

from icl_selectors.encoding.banned import OtherLabels, OtherRows, mask_key, split
from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.knn import EmbedderOptionsT, KNNSelector


class OneSetSelector(KNNSelector[EmbedderOptionsT]):
    """A method adds `_choose`. It sees the pool's unit vectors and no label, so a doc's answer cannot move the set."""

    same_for_all = True

    def _index(self) -> None:
        self.vectors = self.embedder.vectors(self.pool.inputs)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """The set is chosen again only for a query that must not get one of its rows."""
        sets: dict[tuple[bytes, frozenset[int]], Selection] = {}

        def without(skip: Collection[int]) -> Selection:
            mask, barred = skip.mask if isinstance(skip, OtherLabels) else None, frozenset[int]()
            whole, own = split(skip)
            while True:
                if (key := (mask_key(mask), barred)) not in sets:
                    sets[key] = self._choose(k, barred if mask is None else OtherRows(mask, barred))
                if not any(row in skip for row in sets[key].ids):
                    return sets[key]
                mask, barred = whole, barred | {row for row in sets[key].ids if row in own}

        return list(map(without, banned))

    @abc.abstractmethod
    def _choose(self, k: int, banned: Collection[int]) -> Selection:
        """The best `k` rows that are not banned. Banning a row that is not chosen must change nothing."""
