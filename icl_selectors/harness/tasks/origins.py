"""The rows that `process_docs` made from the same row of the split as a doc, however it rewrote them."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from icl_selectors.core.copies import Question, normal_form
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import answer_fields, leaves
from icl_selectors.harness.tasks.splits import evaluation_split, raw_rows

Asked = tuple[Doc, Question]


def rows_of_one_origin(task: Task, pool: Sequence[Asked], docs: Sequence[Asked]) -> list[set[Question]]:
    """For each doc, the pool rows with which it shares a value that belongs to one row of the split.

    Row numbers will not do, since `process_docs` may filter, shuffle and repeat. Answers and choices are passed over:
    some tasks draw wrong choices from other rows, and an answer must not decide which rows a doc may see.
    """
    answers = answer_fields(task, [doc for doc, _ in docs])
    raw = raw_rows(task, evaluation_split(task))
    in_raw = Counter(value for row in raw for value in _values(row, (), ()))
    holders: dict[Hashable, list[Question]] = defaultdict(list)
    for row, question in pool:
        for value in _values(row, answers, question.choices):
            holders[value].append(question)
    values = [_values(doc, answers, question.choices) for doc, question in docs]
    in_docs = Counter(value for own in values for value in own)
    sources = len(raw) or len(docs)

    def belongs_to_one(value: Hashable) -> bool:
        """A value that `process_docs` made must be as rare as one row's would be, among the rows and the docs."""
        counts = ((len(holders[value]), len(pool)), (in_docs[value], len(docs)))
        return in_raw[value] == 1 or (not in_raw[value] and all(n <= math.ceil(size / sources) for n, size in counts))

    return [
        {row for value in own if value in holders and belongs_to_one(value) for row in holders[value]} for own in values
    ]


def _values(doc: Doc, skipped: Collection[str], choices: Collection[str]) -> set[Hashable]:
    """A text counts in any field, since shots may have other fields than docs. A number counts in its own."""
    texts = {
        leaf.strip() for field in doc if field not in skipped for leaf in leaves(doc[field]) if isinstance(leaf, str)
    }
    numbers = {(field, value) for field, value in doc.items() if field not in skipped and type(value) is int}
    return {*numbers, *(text for text in texts if text and not (choices and normal_form(text) in choices))}
