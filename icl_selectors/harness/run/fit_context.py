"""What a selector may know of the tasks that it serves."""

import functools
from collections import ChainMap
from collections.abc import Sequence

from icl_selectors.core.copies import Question
from icl_selectors.core.scorer import Scorer
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.context import FitContext

LONGEST_INSTRUCTION = 200  # characters, so that it leaves an encoder room for the question


def fit_context(tasks: Sequence[TaskRows], scorer: Scorer | None) -> FitContext:
    """For tasks that have one pool."""
    first = tasks[0]

    @functools.cache
    def untemplated() -> dict[Question, Question]:
        return dict(ChainMap(first.pool.untemplated, *(rows.untemplated for rows in tasks)))

    @functools.cache
    def bare_inputs() -> dict[str, str]:
        return dict(ChainMap(*(rows.bare_inputs for rows in tasks)))

    return FitContext(
        task=first.task.config.task + (f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""),
        withheld=[query for rows in tasks for query in rows.queries],
        scorer=scorer,
        prompts=first.pool,
        bare=lambda text: bare_inputs().get(text, text),
        untemplated=lambda question: untemplated().get(question),
        holds_docs=first.shared or _is_mostly_docs(tasks),
        instruction=_instruction(first.task),
        fields={field: [entry.doc.get(field) for entry in first.pool.entries] for field in first.fields},
    )


def _instruction(task: Task) -> str:
    """Its description where that is plain text, and otherwise its name."""
    description = task.config.description
    plain = isinstance(description, str) and "{" not in description and description not in task.features
    return (plain and description.strip()[:LONGEST_INSTRUCTION]) or f"{task.config.task}:"


def _is_mostly_docs(tasks: Sequence[TaskRows]) -> bool:
    pool = tasks[0].pool
    asked = {question for rows in tasks for question in rows.questions}
    return 2 * len({row for question in asked for row in pool.copies.of(question)}) > len(pool.examples)
