"""Users' own CSV, TSV, JSON, JSON Lines and Parquet files. A path may end in `#PART`: see `files.split_path`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Example
from icl_selectors.tables.files import has_more_rows, opened, split_path
from icl_selectors.tables.names import column_key, position_of
from icl_selectors.tables.questions import read_questions
from icl_selectors.tables.values import plain, tidy

__all__ = ["has_more_rows", "read_columns", "read_examples", "read_rows", "split_path"]


def read_examples(path: Path, input_columns: Sequence[str], output_column: str | None) -> list[Example]:
    """The rows in order, without the blank ones. Inputs are joined by line breaks; of several answers, the first."""
    return [row.as_example() for row in read_questions(path, input_columns, output_column).rows]


def read_columns(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """For each row that has anything in these columns, its values in them as texts. A null is an empty text."""
    return [row.inputs for row in read_questions(path, columns, None).rows]


def read_rows(path: Path, fields: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every named column, as a task's docs would hold it: CSV as text, JSON and Parquet with their types.

    All rows have the same keys, and a missing value is None. `fields` are the names that the caller hopes for. They
    help to find the header, and a column that differs from one only in case or spacing takes its spelling.
    """
    with opened(path, fields, every_column=True) as table:
        names = [name.strip() for name in table.names if name.strip()]
        spellings = {column_key(field): field for field in fields if field not in names}
        names = [name if name in fields else spellings.get(column_key(name), name) for name in names]
        places = {layout: [position_of(layout, name) for name in names] for layout in table.layouts}
        held = tidy if table.delimited else plain
        rows = [
            {name: None if at is None else held(values[at]) for name, at in zip(names, places[layout], strict=True)}
            for layout, values in table.rows
        ]
        rows = [row for row in rows if any(value not in (None, "") for value in row.values())]
        if not rows:
            raise SelectorError("all its rows are empty.")
        return rows
