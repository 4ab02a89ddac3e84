"""Users' own CSV, TSV, JSON, JSON Lines and Parquet files, read as text: no value is turned into a number or a null."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from icl_selectors.errors import SelectorError, brief
from icl_selectors.examples import Example
from icl_selectors.tables.delimited import delimited_rows
from icl_selectors.tables.records import json_rows, parquet_rows

_TEXT_FORMATS = dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited_rows)
_TEXT_FORMATS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), json_rows)


def read_examples(path: Path, input_columns: Sequence[str], output_column: str | None) -> list[Example]:
    """The file's rows in order, without the blank ones. Several inputs are joined by line breaks."""
    inputs = len(input_columns)
    rows = read_columns(path, [*input_columns, *([] if output_column is None else [output_column])])
    return [Example("\n".join(row[:inputs]), *row[inputs:]) for row in rows]


def read_columns(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """For each row that has anything in these columns, its values in them. A null is an empty text."""
    try:
        rows = [list(map(_tidy, row)) for row in _rows(path.expanduser(), columns) if any(map(str.strip, row))]
    except SelectorError as error:
        raise SelectorError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SelectorError(
            f'{path}: line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise SelectorError(f"Cannot read {path}: {getattr(error, 'strerror', None) or brief(error)}.") from error
    if not rows:
        raise SelectorError(f"{path}: there are no rows below the column names.")
    for position, column in enumerate(columns):
        if not any(row[position] for row in rows):
            raise SelectorError(f"{path}: the column {column!r} is empty in every row.")
    return rows


def _rows(path: Path, columns: Sequence[str]) -> Iterable[list[str]]:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if name.endswith((".parquet", ".pq")):
        return parquet_rows(path, columns)
    if suffix not in _TEXT_FORMATS:
        raise SelectorError(
            'the name must end in .csv, .tsv, .json, .jsonl or .parquet. In Excel, save as "CSV UTF-8".'
        )
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    if not text.strip():
        raise SelectorError("the file is empty.")
    return _TEXT_FORMATS[suffix](text, columns)


def _tidy(value: str) -> str:
    """Without what nobody can see: spaces around one line (code keeps its indent), and how an accent is stored."""
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise SelectorError(f"the value {value!a:.80} holds half a character, as when an emoji is cut.") from error
    return unicodedata.normalize("NFC", value if "\n" in value else value.strip())
