"""Finds each doc in a pool that is the evaluation split, where retrieval would rank it first."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from icl_selectors.examples import input_key
from icl_selectors.harness.queries import Doc, answer_fields
from icl_selectors.lexical import words


def pool_is_evaluation_split(task: Any, pool_inputs: Sequence[str], queries: Sequence[str]) -> bool:
    config, shots = task.config, task.fewshot_cfg
    if shots.split is None and shots.samples is None:  # the harness's own order of preference
        same = not task.has_training_docs() and not (task.has_validation_docs() and task.has_test_docs())
        split = config.training_split or config.validation_split
    else:
        same, split = False, shots.split
    if same or (split is not None and split == (config.test_split or config.validation_split)):
        return True
    return set(map(input_key, pool_inputs)) == set(map(input_key, queries))  # one file under two names


def own_inputs(
    task: Any, pool: Sequence[Doc], pool_inputs: Sequence[str], docs: Sequence[Doc], queries: Sequence[str]
) -> list[set[str]]:
    """For each doc, the inputs of the pool rows that are, or may be, that doc.

    Row numbers will not do, since `process_docs` may filter and shuffle. Nor will the input alone: a task that shuffles
    its choices, or processes shots in its own way, writes the same doc in two ways.
    """
    known = set(map(input_key, pool_inputs))
    if all(input_key(query) in known for query in queries):
        return [{query} for query in queries]
    fields = _identifying_fields(pool) - answer_fields(task, docs[0])

    def marks(doc: Doc, text: str) -> list[Hashable]:
        return [tuple(sorted(words(text))), *((field, repr(doc.get(field))) for field in fields)]

    inputs_by_mark: dict[Hashable, set[str]] = defaultdict(set)
    for row, text in zip(pool, pool_inputs, strict=True):
        for mark in marks(row, text):
            inputs_by_mark[mark].add(text)
    return [
        {query}.union(*(inputs_by_mark.get(mark, ()) for mark in marks(doc, query)))
        for doc, query in zip(docs, queries, strict=True)
    ]


def _identifying_fields(pool: Sequence[Doc]) -> set[str]:
    """Fields, such as an id or the bare question, that few rows share."""
    return {
        field
        for field, value in pool[0].items()
        if isinstance(value, str | int) and len({repr(row.get(field)) for row in pool}) > 0.8 * len(pool)
    }
