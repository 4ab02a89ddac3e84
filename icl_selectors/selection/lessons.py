"""The pools of several tasks, for a selector that learns from all of them at once."""

from collections.abc import Sequence

from icl_selectors.errors import log
from icl_selectors.selection.context import FitContext, Lesson
from icl_selectors.selection.folds import FEWEST_ROWS
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.unseen import EvaluationDocs


def lessons_of(tasks: Sequence[tuple[Pool, FitContext]]) -> list[Lesson]:
    """No lesson has a row that any of these tasks evaluates, since one retriever serves them all."""
    docs, lessons = EvaluationDocs([context for _, context in tasks]), []
    for pool, context in sorted(tasks, key=lambda task: task[1].task or ""):
        apart = docs.rows_apart(pool, context)
        rows = [row for row in apart if pool.shots[row].output]
        if len(rows) < FEWEST_ROWS:
            log.warning(f"{context.task}: nothing is learnt from its pool, which has {len(rows)} rows to learn from.")
            continue
        if held := len(pool) - len(apart):
            log.info(f"{context.task}: {held:,} pool rows ask what an evaluation doc asks, and are not learnt from.")
        lessons.append(Lesson(pool, context, rows))
    return lessons
