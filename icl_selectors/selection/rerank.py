"""`rerank=MODEL`: a cross-encoder reads the query beside each row of the method's shortlist, and keeps the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from icl_selectors.examples import Selection
from icl_selectors.selection.protocols import Banned, Facts
from icl_selectors.selection.query import Query
from icl_selectors.selection.ranking import Ranking, Stage

if TYPE_CHECKING:
    from icl_selectors.encoding.cross_encoder import CrossEncoder


@dataclass
class Rerank(Stage):
    before: Ranking
    model: "CrossEncoder"
    inputs: Sequence[str]
    shortlist: int
    calls_a_doc: int  # that share the shortlist, so that ranking each label apart costs no more
    warn: Callable[[str], None]

    def identity(self) -> list[object]:
        return [super().identity(), self.model.identity]

    def check(self, k: int) -> None:
        if self.shortlist <= k:
            self.warn(f"rerank_shortlist={self.shortlist} is no more than the {k} shots, so it only reorders them.")

    def learn(self) -> Facts:
        for warning in self.model.length_warnings(self.inputs, "pool rows"):
            self.warn(warning)
        return super().learn() | {"rerank_revision": self.model.source.revision}

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        return self.before.lm_calls(queries, self._size(k))

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """Rows that tie keep the method's order."""
        shortlists = self.before.rank(queries, self._size(k), banned)
        asked = zip(queries, shortlists, strict=True)
        scores = iter(self.model.scores([(str(query), self.inputs[row]) for query, own in asked for row in own.ids]))
        return [own.reranked([next(scores) for _ in own.ids], k) for own in shortlists]

    def _size(self, k: int) -> int:
        return max(k, -(-self.shortlist // self.calls_a_doc))
