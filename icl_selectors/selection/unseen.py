"""Finds the pool rows that no evaluation doc asks, under any of the tasks' templates."""

from collections.abc import Sequence

from icl_selectors.core.copies import Copies, Question
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.query import as_query


class EvaluationDocs:
    def __init__(self, contexts: Sequence[FitContext]) -> None:
        self._asked = Copies(
            form
            for context in contexts
            for doc in map(as_query, context.withheld)
            for question in (doc.question, *doc.never)
            for form in context.forms(question)
        )

    def ask(self, question: Question, context: FitContext) -> bool:
        """`context` is that of the question's own task."""
        return any(map(self._asked.like, context.forms(question)))

    def rows_apart(self, pool: Pool, context: FitContext) -> list[int]:
        return [row for row, question in enumerate(pool.questions) if not self.ask(question, context)]
