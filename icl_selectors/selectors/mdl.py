"""Minimum description length (Wu et al. 2023): a good set of shots leaves an LM sure of its answer."""

from collections import Counter

import numpy as np
from pydantic import Field
from scipy.special import entr, softmax

from icl_selectors.core.scorer import Request
from icl_selectors.errors import UnsuitableTaskError
from icl_selectors.examples import Selection, prompt_places
from icl_selectors.selection.query import Query, as_query
from icl_selectors.selectors.shortlisted import ShortlistOptions, ShortlistSelector

NO_CHOICES = "mdl needs choices or class labels, to see how sure an LM is among them"


class MDLOptions(ShortlistOptions):
    sets: int = Field(
        10, ge=2, le=1000, description="ordered sets that are tried for a doc; the first is its nearest rows"
    )


class MDLSelector(ShortlistSelector[MDLOptions]):
    """Of several sets of near rows, the one under which an LM is surest among the doc's choices."""

    name = "mdl"
    options_type = MDLOptions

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
        if self._rows_by_label:  # a label that only the doc's own row has would give its answer a say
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
