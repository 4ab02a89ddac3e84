"""The pool rows that may be a doc itself. Unlike its other twins, `twins=keep` does not show these."""

from collections.abc import Sequence
from typing import NamedTuple

from icl_selectors.core.copies import Question
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks import splits
from icl_selectors.harness.tasks.origins import Asked, rows_of_one_origin
from icl_selectors.harness.tasks.questions import QuestionReader, without_templates
from icl_selectors.harness.tasks.task_pool import TaskPool


class OwnRows(NamedTuple):
    in_own_split: bool  # the pool is, or has, the task's evaluation split
    shared: bool  # or else another source has a copy of every doc
    by_doc: list[set[Question]]


def own_rows(
    task: Task, reader: QuestionReader, docs: Sequence[Doc], questions: Sequence[Question], pool: TaskPool, named: bool
) -> OwnRows:
    """The pool is `named` by `pool=`, or is the task's."""
    found = [pool.copies.first(question) is not None for question in questions]
    # Only the task's own splits can say that a copy is another row than the doc.
    elsewhere = {one for one in pool.sources if named and (one.task is not task or one.split is None)}
    if named:
        held = {one for one in set(pool.sources) - elsewhere if splits.is_evaluation_split(task, one.split)}
        in_own_split = bool(held)
    else:
        held = set(pool.sources) if splits.shares_split(task) else set()
        in_own_split = bool(held) or (all(found) and set(questions) == {row.question for row in pool.examples})
    copies = [pool.copies.like(question) if elsewhere else set() for question in questions]
    shared = in_own_split or all(copies)
    own = [
        {question} if shared or any(pool.entries[row].source in elsewhere for row in rows) else set()
        for question, rows in zip(questions, copies, strict=True)
    ]
    if held and (task.config.process_docs or task.fewshot_cfg.process_docs or not all(found)):
        pairs = zip(pool.entries, pool.examples, strict=True)
        candidates = [(entry.doc, row.question) for entry, row in pairs if entry.source in held]
        rewritten = _rewritten(task, reader, list(zip(docs, questions, strict=True)), candidates, found)
        own = [itself | others for itself, others in zip(own, rewritten, strict=True)]
    return OwnRows(in_own_split, shared, own)


def _rewritten(
    task: Task, reader: QuestionReader, docs: Sequence[Asked], candidates: Sequence[Asked], found: Sequence[bool]
) -> list[set[Question]]:
    """Each doc's own rows in the evaluation split, where the task may have written them in another way."""
    own, asked = rows_of_one_origin(task, candidates, docs), {question for _, question in docs}
    reads_alike = 2 * sum(question in asked for _, question in candidates) > len(candidates)
    if reads_alike or task.fewshot_cfg.process_docs is task.config.process_docs:
        return own
    bare = without_templates((reader, *doc) for doc in docs)
    for position, (_, question) in enumerate(docs):
        # Shots that are processed in their own way may hold the question inside a longer value.
        if not own[position] and not found[position] and (stem := bare.get(question, question).stem):
            own[position] = {other for _, other in candidates if stem in other.stem}
    return own
