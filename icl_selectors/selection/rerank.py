"""`rerank=MODEL`: a cross-encoder reads the query beside each row of the method's shortlist, and keeps the best."""

from typing import TYPE_CHECKING, Any

from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query

if TYPE_CHECKING:
    from icl_selectors.selection.stages import Banned, Rank
    from icl_selectors.selectors.base import BaseSelector


class Rerank:
    def __init__(self, selector: "BaseSelector[Any]") -> None:
        from icl_selectors.encoding.cross_encoder import CrossEncoder

        self._selector, options = selector, selector.options
        self._model = CrossEncoder(options.rerank, getattr(options, "device", "auto"))
        labels = len(selector.pool.labels or ()) if options.balance else 1
        self._shortlist = -(-options.rerank_shortlist // labels)  # the labels share it, so balance costs no more

    def identity(self) -> list[object]:
        return self._model.identity

    def learn(self) -> None:
        self._selector.facts["rerank_revision"] = self._model.source.revision

    def warn_if_short(self, k: int) -> None:
        if (shortlist := self._selector.options.rerank_shortlist) <= k:
            self._selector.warn(
                f"rerank_shortlist={shortlist} is no more than the {k} shots, so it only reorders them."
            )

    def rank(self, rank: "Rank", queries: list[Query], k: int, banned: "Banned") -> list[Selection]:
        """Rows that tie keep the method's order."""
        inputs = self._selector.pool.inputs
        shortlists = rank(queries, min(len(inputs), max(k, self._shortlist)), banned)
        pairs = [(str(query), inputs[row]) for query, own in zip(queries, shortlists, strict=True) for row in own.ids]
        scores = iter(self._model.scores(pairs))
        return [own.reranked([next(scores) for _ in own.ids], k) for own in shortlists]
