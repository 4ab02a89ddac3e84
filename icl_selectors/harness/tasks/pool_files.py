"""A user's file as more rows of a task's dataset."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from icl_selectors.errors import SelectorError, UnsuitableTaskError, brief, log
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import answer_fields, shot_fields
from icl_selectors.harness.tasks.queries import probes
from icl_selectors.harness.tasks.shots import Shot, as_shot
from icl_selectors.harness.tasks.splits import evaluation_split, splits_of
from icl_selectors.selection.pool import MAX_ROWS
from icl_selectors.tables import has_more_rows, read_rows
from icl_selectors.tables.typed import ColumnType

ColumnTypes = dict[str, list[ColumnType]]  # the dataset's own type, and then another that `process_docs` makes of it


def file_rows(file: Path, task: Task, pool_size: int | None = None) -> Sequence[Doc]:
    """The file has the dataset's columns, or those that `process_docs` makes of them."""
    types = column_types(task)
    if (pool_size is None or pool_size > MAX_ROWS) and has_more_rows(file, MAX_ROWS, list(types)):
        raise UnsuitableTaskError(f"{file} has over {MAX_ROWS:,} rows. Pass pool_size=N.")
    rows = read_rows(file, list(types))
    taken = {name: _convert(file, rows, name, types[name]) for name in rows[0] if name in types}
    for name, kind in taken.items():
        _check_blanks(file, rows, name, kind, task)
    try:
        return _processed(task, rows)
    except Exception as error:  # a task's own function can fail in any way
        failure, shown = f"the task's process_docs fails on them ({brief(error)})", shot_fields(task, task.task_docs[0])
        missing = sorted(shown - rows[0].keys())
        if missing or any(kind.arrow != types[name][-1].arrow for name, kind in taken.items() if name in shown):
            cause = f"lack the field {missing[0]!r}" if missing else "are not as it would leave them"
            raise UnsuitableTaskError(
                f"The rows of {file} cannot be shown as shots: {failure}, and they {cause}. "
                f"Their fields are: {', '.join(rows[0])}."
            ) from error
        log.warning(f"{file}: its {len(rows):,} rows are shown as they are, because {failure}.")
        return rows


def column_types(task: Task) -> ColumnTypes:
    types: ColumnTypes = {}
    answers = answer_fields(task, task.task_docs)
    for docs in _own_docs(task):
        for (name, feature), arrow in zip(docs.features.items(), docs.features.arrow_schema.types, strict=True):
            classes = getattr(feature, "names", None) or []
            words = {word: number for listed in (classes, _choices(task, name)) for number, word in enumerate(listed)}
            count = len(classes) or _count_of_labels(docs, name, len(_choices(task, name)))
            kind = ColumnType(arrow, words, count, name in answers and pa.types.is_list(arrow))
            if all(known.arrow != arrow for known in types.setdefault(name, [])):
                types[name].append(kind)
    return types


def _count_of_labels(docs: Any, name: str, choices: int) -> int | None:
    """None where the column's numbers are no places among the choices, as before `process_docs` shifts them."""
    column = docs.data.column(name)
    own = set(column.to_pylist()) if choices and pa.types.is_integer(column.type) else set()
    return choices if 0 in own and own <= {None, *range(-1, choices)} else None


def _own_docs(task: Task) -> list[Any]:
    """The evaluation split before `process_docs` and after it, where they are tables with typed columns."""
    both = splits_of(task).get(evaluation_split(task) or ""), task.task_docs
    return [docs for docs in both if isinstance(docs, datasets.Dataset)]


def _choices(task: Task, name: str) -> list[str]:
    """The words that shots show for the numbers in this column."""
    target, choices = task.fewshot_cfg.doc_to_target, task.fewshot_cfg.doc_to_choice
    is_label = isinstance(target, str) and target.strip("{} ") == name and isinstance(choices, list)
    return list(map(str, choices)) if is_label else []


def _convert(file: Path, rows: list[Doc], name: str, kinds: list[ColumnType]) -> ColumnType:
    """Converts a column in place, to the first type that any of its cells has, so that one slip cannot change it."""
    cells = [row[name] for row in rows if row[name] not in (None, "")]
    kind = next((kind for kind in kinds if any(_works(kind.convert, cell) for cell in cells)), kinds[0])
    for number, row in enumerate(rows, 1):
        try:
            row[name] = kind.convert(row[name])
        except SelectorError as error:
            raise SelectorError(f"{file}: row {number:,}, column {name!r}: {error}") from error
    return kind


def _works(convert: Callable[[Any], Any], cell: Any) -> bool:
    with suppress(SelectorError):
        convert(cell)
        return True
    return False


def _check_blanks(file: Path, rows: list[Doc], name: str, kind: ColumnType, task: Task) -> None:
    """Templates are written for the dataset's own blanks. Any other must not show, as "None" or as a wrong label."""
    if not (blank := [number for number, row in enumerate(rows) if row[name] in (None, "")]):
        return
    own = list(next(docs for docs in _own_docs(task) if name in docs.features)[name])
    if kind.is_text and None not in own:
        for number in blank:
            rows[number][name] = ""
    if None in own or "" in own:
        return
    fillers = [own[0], next((value for value in own if value != own[0]), own[0])]  # a null may show as one of them
    for number in probes(blank):
        shot = _shown(task, rows[number])  # a row that is no shot is left out, and counted
        if shot and any(shot != _shown(task, rows[number] | {name: value}) for value in fillers):
            raise SelectorError(
                f"{file}: row {number + 1:,}, column {name!r}: the cell is empty, and the task's dataset always has a "
                f"value there. Fill it in, or remove the row. In all, {len(blank):,} of {len(rows):,} rows lack one."
            )


def _shown(task: Task, row: Doc) -> Shot | None:
    with suppress(Exception):  # the row may be as `process_docs` would leave it
        (row,) = _processed(task, [row])
    shot = as_shot(task, row)
    return shot if shot and shot.answer.strip() else None


def _processed(task: Task, rows: list[Doc]) -> list[Doc]:
    process = task.fewshot_cfg.process_docs
    return rows if process is None else list(process(datasets.Dataset.from_list(rows)))
