"""What the selectors share in which an LM chooses among a doc's nearest rows."""

import abc
from collections.abc import Sequence
from itertools import islice
from typing import ClassVar, TypeVar

from pydantic import Field

from icl_selectors.core.scorer import Request
from icl_selectors.examples import Selection
from icl_selectors.selection.options import Options, ScorerOptions
from icl_selectors.selection.query import Query
from icl_selectors.selection.rehearsal import postponed
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.knn import EmbedderOptions, KNNSelector

DOCS_A_CALL = 8  # few, so that a run with a limit pays for few other docs. An engine gets many such calls as one.


class ShortlistOptions(EmbedderOptions, ScorerOptions):
    candidates: int = Field(
        30, ge=2, le=5000, description="nearest rows to choose among; if they are fewer than the shots, twice the shots"
    )


ShortlistOptionsT = TypeVar("ShortlistOptionsT", bound=ShortlistOptions)


class ShortlistSelector(KNNSelector[ShortlistOptionsT]):
    """A method says what to ask the LM about a doc's shortlist, and what to make of the scores."""

    options_type: ClassVar[type[Options]] = ShortlistOptions
    uses_scorer = True

    @property
    def block_size(self) -> int:
        return DOCS_A_CALL

    @property
    def _rehearses(self) -> bool:
        return getattr(self.scorer, "smallest_call", 1) > 1

    def _calls_to_rank(self, queries: Sequence[Query], k: int) -> int:
        return sum(self._most_calls(query, k) for query in queries)

    def _resolve(self) -> None:
        super()._resolve()
        self.facts["scorer"] = self.scorer.identity

    def _shortlist_size(self, k: int) -> int:
        return min(len(self.pool), self.options.candidates if self.options.candidates >= k else 2 * k)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        docs = list(zip(queries, super()._rank(queries, self._shortlist_size(k), banned), strict=True))

        def joined() -> list[Request]:
            return [request for query, nearest in docs for request in self._requests(query, nearest, k)]

        if self._rehearses and postponed(self.scorer, joined, self.vectors):
            return [nearest.without((), k) for _, nearest in docs]
        requests = [self._requests(query, nearest, k) for query, nearest in docs]
        scores = iter(self.loglikelihoods([request for own in requests for request in own]))
        return [
            self._choose(query, nearest, k, list(islice(scores, len(own)))) if own else nearest
            for (query, nearest), own in zip(docs, requests, strict=True)
        ]

    @abc.abstractmethod
    def _most_calls(self, query: Query, k: int) -> int: ...

    @abc.abstractmethod
    def _requests(self, query: Query, nearest: Selection, k: int) -> list[Request]:
        """With none, the doc keeps its nearest rows."""

    @abc.abstractmethod
    def _choose(self, query: Query, nearest: Selection, k: int, scores: list[float]) -> Selection: ...
