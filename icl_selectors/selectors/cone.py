"""Conditional entropy (Peng et al. 2024): a good shot makes the doc's own question likely to an LM."""

from icl_selectors.core.scorer import LONGEST_SCORED, Request
from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.shortlisted import ShortlistOptions, ShortlistSelector


class ConESelector(ShortlistSelector[ShortlistOptions]):
    """The nearest rows, reordered by how likely an LM finds the question after each. One LM call a row."""

    name = "cone"

    def _most_calls(self, query: Query, k: int) -> int:
        return self._shortlist_size(k)

    def _requests(self, query: Query, nearest: Selection, k: int) -> list[Request]:
        question = query.shown[:LONGEST_SCORED]
        return [(self.preamble(query, [row]), question) for row in nearest.ids] if question.strip() else []

    def _choose(self, query: Query, nearest: Selection, k: int, scores: list[float]) -> Selection:
        return nearest.reranked(scores, k)
