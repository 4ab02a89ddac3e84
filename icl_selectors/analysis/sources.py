"""A pool and its docs, from a task or from the user's files, for any number of selectors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icl_selectors.core.copies import Question
from icl_selectors.core.escaping import visible
from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import Example, Selection
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.groups import renames_answers
from icl_selectors.selection.pool import Row
from icl_selectors.selection.protocols import ShotSource
from icl_selectors.selection.query import Query
from icl_selectors.selectors.registry import make_selector
from icl_selectors.tables.questions import read_questions

if TYPE_CHECKING:
    from icl_selectors.harness.tasks.task_rows import TaskRows


@dataclass(frozen=True)
class Source:
    """`queries` and `answers` go by doc."""

    name: str
    examples: Sequence[Row]
    queries: Sequence[Query]
    answers: Callable[[int], list[str]]
    open: Callable[[str, Mapping[str, Any], int], ShotSource]  # by selector, options and seed. It is yet to learn.
    shots: int | None = None  # the task's own number
    task: "TaskRows | None" = None

    def select(self, shot_source: ShotSource, docs: Sequence[int], shots: int) -> dict[int, Selection]:
        """As an evaluation does, and through the same cache. Pass one that has not yet learnt: this times it."""
        if outside := [doc for doc in docs if doc not in range(len(self.queries))]:
            raise SelectorError(f"There is no doc {outside[0]}: {self.name} has docs 0 to {len(self.queries) - 1}.")
        return shot_source.select_docs(self.queries, docs, shots)


def task_source(
    task: str, include_path: str | None, sampler: str, options: Mapping[str, Any], seed: int, scorer: Scorer | None
) -> Source:
    """Read as a run with this selector and seed would read it."""
    from icl_selectors.harness.run.fit_context import fit_context
    from icl_selectors.harness.run.fitting import read_task
    from icl_selectors.harness.run.replaying import selection_kind
    from icl_selectors.harness.tasks.manager import task_manager

    opened = read_task(task, sampler, options, seed, task_manager([task], include_path), scorer)
    rows = opened.rows
    if (shots := rows.task.get_config("num_fewshot")) == 0:
        log.warning(f"{opened.name} has num_fewshot: 0, so lm_eval gives it no shots, whatever is selected here.")
    context = fit_context([rows], scorer)

    def open_source(name: str, options: Mapping[str, Any], seed: int) -> ShotSource:
        return selection_kind(name)(rows.task, name, options, seed, rows=rows).source_for(context)

    return Source(
        name=opened.name,
        examples=rows.pool.examples,
        queries=rows.queries,
        answers=rows.answers,
        open=open_source,
        shots=opened.default_shots or shots,
        task=rows,
    )


def file_source(
    train: Path,
    test: Path | None,
    inputs: Sequence[str],
    output: str | None,
    scorer: Scorer | None,
    fields: Collection[str] = (),
) -> Source:
    """`fields` are the columns that `same=` and `other=` name."""
    try:
        rows, of_rows = _read(train, inputs, output, fields)
        asked, of_docs = _read(test, inputs, None, fields) if test else ([], {})
    except SelectorError as error:
        raise SelectorError(visible(str(error))) from error  # it may quote the file's column names
    queries, outputs = [row.input for row in asked], [row.output for row in rows]
    for field, values in of_rows.items():
        is_output = field.casefold() == str(output).casefold() or values == outputs
        if output and (is_output or renames_answers(list(zip(values, outputs, strict=True)))):
            raise SelectorError(f"The column {field} holds the answer. Shots chosen by it would leak that answer.")
    numbers = [number for number, row in enumerate(rows) if row.input.strip() and (row.output.strip() or not output)]
    if left_out := len(rows) - len(numbers):
        log.warning(f"{train}: left out {left_out:,} of {len(rows):,} rows, which lack an input or an output.")
    questions = [Question.of(row.input) for row in rows]
    shared = set(map(Question.of, queries)) == {questions[n] for n, row in enumerate(rows) if row.input.strip()}
    docs = [
        Query(query, never=[Question.of(query)] * shared, doc_id=n, fields={key: of_docs[key][n] for key in fields})
        for n, query in enumerate(queries)
    ]
    examples = [Row(rows[n].input, rows[n].output, question=questions[n], number=n) for n in numbers]
    context = FitContext(
        train.name, docs, scorer, holds_docs=shared, fields={key: [of_rows[key][n] for n in numbers] for key in fields}
    )
    return Source(
        name=str(test or train),
        examples=examples,
        queries=docs,
        answers=lambda _doc: [],
        open=lambda name, options, seed: make_selector(name, seed=seed, **options)._shot_source(examples, context),
    )


def _read(
    file: Path, inputs: Sequence[str], output: str | None, fields: Collection[str]
) -> tuple[list[Example], dict[str, list[str]]]:
    """The rows, and their values by field. One reading, so that a blank cell cannot shift a column."""
    rows = read_questions(file, inputs, output, list(fields)).rows
    values = {field: [row.kept[place] for row in rows] for place, field in enumerate(fields)}
    return [row.as_example() for row in rows], values
