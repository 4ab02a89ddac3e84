"""The selectors in which an LM chooses among a doc's nearest rows: ConE and MDL."""

import abc
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np
from pydantic import Field
from scipy.special import entr, softmax

from icl_selectors.errors import UnsuitableTaskError
from icl_selectors.examples import LONGEST_SCORED, Request, Selection, prompt_places
from icl_selectors.selection.options import ScorerOptions
from icl_selectors.selection.query import Query, as_query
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

    uses_scorer = True

    @property
    def block_size(self) -> int:
        return DOCS_A_CALL

    def _calls_to_rank(self, queries: Sequence[Query], k: int) -> int:
        return sum(self._most_calls(query, k) for query in queries)

    def _resolve(self) -> None:
        super()._resolve()
        self.facts["scorer"] = self.scorer.identity

    def _shortlist_size(self, k: int) -> int:
        return min(len(self.pool), self.options.candidates if self.options.candidates >= k else 2 * k)

    def _shortlists(self, queries: list[Query], k: int, banned: Banned) -> list[tuple[Query, Selection]]:
        return list(zip(queries, super()._rank(queries, self._shortlist_size(k), banned), strict=True))

    def _requests_to_rank(self, queries: list[Query], k: int, banned: Banned) -> Callable[[], list[Request]]:
        """Lets an engine score ahead of `_rank`."""
        docs = self._shortlists(queries, k, banned)
        return lambda: [request for query, nearest in docs for request in self._requests(query, nearest, k)]

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        docs = self._shortlists(queries, k, banned)
        requests = [self._requests(query, nearest, k) for query, nearest in docs]
        scores = iter(self.loglikelihoods([request for own in requests for request in own]))
        return [
            self._choose(query, nearest, k, list(islice(scores, len(own)))).followed_by(nearest) if own else nearest
            for (query, nearest), own in zip(docs, requests, strict=True)
        ]

    @abc.abstractmethod
    def _most_calls(self, query: Query, k: int) -> int: ...

    @abc.abstractmethod
    def _requests(self, query: Query, nearest: Selection, k: int) -> list[Request]:
        """With none, the doc keeps its nearest rows."""

    @abc.abstractmethod
    def _choose(self, query: Query, nearest: Selection, k: int, scores: list[float]) -> Selection: ...


class ConESelector(ShortlistSelector[ShortlistOptions]):
    """The nearest rows, reordered by how likely an LM finds the question after each. One LM call a row.

    This is conditional entropy (Peng et al. 2024).
    """

    name = "cone"

    def _most_calls(self, query: Query, k: int) -> int:
        return self._shortlist_size(k)

    def _requests(self, query: Query, nearest: Selection, k: int) -> list[Request]:
        question = query.shown[:LONGEST_SCORED]
        return [(self.preamble(query, [row]), question) for row in nearest.ids] if question.strip() else []

    def _choose(self, query: Query, nearest: Selection, k: int, scores: list[float]) -> Selection:
        return nearest.reranked(scores)


NO_CHOICES = "mdl needs choices or class labels, to see how sure an LM is among them"


class MDLOptions(ShortlistOptions):
    sets: int = Field(
        10, ge=2, le=1000, description="ordered sets that are tried for a doc; the first is its nearest rows"
    )


class MDLSelector(ShortlistSelector[MDLOptions]):
    """Of several sets of near rows, the one under which an LM is surest among the doc's choices.

    This is minimum description length (Wu et al. 2023).
    """

    name = "mdl"

    def identity(self) -> list[object]:
        return [*super().identity(), self.options.order]  # a set is scored in the order that it will be shown in

    def _resolve(self) -> None:
        docs = [*map(as_query, self.context.withheld)] or self.pool.shots
        if not self.pool.labels and not any(doc.choices for doc in docs):
            raise UnsuitableTaskError(f"{NO_CHOICES}, and these answers are free text. Use cone, which needs neither.")
        super()._resolve()
        offered = any(row.choices for row in self.pool.given)
        self._rows_by_label = None if offered else Counter(shot.output for shot in self.pool.shots)

    def _endings(self, query: Query) -> list[Request]:
        """For each answer that the doc could have, the text after the shots and the continuation to score."""
        if query.endings:
            return list(query.endings)
        if not (labels := self.pool.labels):
            raise UnsuitableTaskError(
                f"{NO_CHOICES}, and the query {query!r:.80} has none. Pass an Example with choices."
            )
        if self._rows_by_label:  # a label that only the doc's own row has would let its answer shape its shots
            own = Counter(self.pool.shots[row].output for row in self.pool.rows_like([query.question, *query.never]))
            labels = sorted(self._rows_by_label - own)
        return [(query.shown, self._prompts.answer_delimiter + label) for label in labels]

    def _sets(self, query: Query, nearest: Selection, k: int) -> list[list[int]]:
        """Each is best first, as a ranking is."""
        random = self.generator(query)
        drawn = [random.permutation(nearest.ids)[:k].tolist() for _ in range(self.options.sets - 1)]
        return [list(rows) for rows in dict.fromkeys(map(tuple, [nearest.ids[:k], *drawn]))]

    def _most_calls(self, query: Query, k: int) -> int:
        return self.options.sets * len(self._endings(query))

    def _requests(self, query: Query, nearest: Selection, k: int) -> list[Request]:
        endings, requests = self._endings(query), []
        for rows in self._sets(query, nearest, k) if nearest.ids and k < len(self.pool) else ():
            places = prompt_places(self.options.order, self.seed, query, len(rows))
            preamble = self.preamble(query, [rows[place] for place in places])
            requests += [(preamble + text, continuation) for text, continuation in endings]
        return requests

    def _choose(self, query: Query, nearest: Selection, k: int, scores: list[float]) -> Selection:
        sets = self._sets(query, nearest, k)
        entropies = entr(softmax(np.reshape(scores, (len(sets), -1)), axis=1)).sum(1)
        surest = int(entropies.argmin())
        return Selection(sets[surest], [-float(entropies[surest])] * len(sets[surest]))
