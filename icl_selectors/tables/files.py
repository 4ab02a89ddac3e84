"""Opens a user's file with the reader that its name or its first bytes ask for, and names it in every message."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from icl_selectors.errors import SelectorError, brief, log
from icl_selectors.tables.counting import delimited_rows, json_rows
from icl_selectors.tables.delimited import delimited_table
from icl_selectors.tables.json_records import json_table
from icl_selectors.tables.parquet import parquet_rows, parquet_table
from icl_selectors.tables.table import Table

Format = Literal["delimited", "json", "parquet"]

_FORMATS: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet"}
_FORMATS |= dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited")
_FORMATS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), "json")
_JSON_START = re.compile(rb"""(\xef\xbb\xbf)?\s*[\[{]\s*([-\[\]{}"'0-9]|true|false|null)""")  # not "[deleted]"


def split_path(path: Path) -> tuple[Path, str]:
    """The file, and what follows its name after `#`, as in `data.json#train`. A name may hold that sign itself."""
    name = str(path.expanduser())
    for end in reversed([end for end, sign in enumerate(f"{name}#") if sign == "#"]):
        if os.path.lexists(name[:end]):
            return Path(name[:end]), name[end + 1 :]
    return Path(name), ""


@contextmanager
def opened(path: Path, columns: Sequence[str], *, every_column: bool = False) -> Iterator[Table]:
    """A table with at least one row. With `every_column`, `columns` are only hints, which the file need not have."""
    with _naming(path):
        table = _read(*split_path(path), columns, every_column)
        if not table.rows:
            raise SelectorError("there are no rows below the column names.")
        yield table
    for note in table.notes:
        log.warning(f"{path}: {note}")


def has_more_rows(path: Path, most: int, fields: Sequence[str] = ()) -> bool:
    """Reads no further than it takes to tell. A list that lies inside a JSON object is not counted."""
    file, part = split_path(path)
    with _naming(path), _contents(file) as (kind, stream):
        if kind == "parquet":
            return parquet_rows(stream) > most
        with io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as lines:  # reading it will name a bad line
            rows = (json_rows if kind == "json" else delimited_rows)(lines, part, fields)
            return next(islice(rows, most, None), None) is not None


def _read(file: Path, part: str, columns: Sequence[str], every_column: bool) -> Table:
    with _contents(file) as (kind, stream):
        if kind == "parquet":
            if part:
                raise SelectorError(f"a Parquet file holds one table. Leave out #{part}.")
            return parquet_table(stream, None if every_column else columns)
        with io.TextIOWrapper(stream, "utf-8-sig") as lines:
            text = lines.read().replace("\n\ufeff", "\n")  # each of several joined files may start with a mark
    if not text.strip():
        raise SelectorError("the file is empty.")
    return (json_table if kind == "json" else delimited_table)(text, part, columns)


@contextmanager
def _contents(file: Path) -> Iterator[tuple[Format, Any]]:
    """The format, and the bytes. The file is opened once, since it may be a pipe."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    with ExitStack() as stack:
        stream: Any = stack.enter_context(file.open("rb"))
        if suffix not in _FORMATS and re.match(r"\.[a-z]", suffix):  # the 0 of "v1.0" is no extension
            raise SelectorError(
                "the name must end in .csv, .tsv, .json, .jsonl or .parquet, or have no extension. "
                'In Excel, save as "CSV UTF-8".'
            )
        if stream.peek().startswith(b"\x1f\x8b"):
            stream = stack.enter_context(gzip.open(stream))
        start = stream.peek(1024)
        by_start: Format = "parquet" if start[:4] == b"PAR1" else "json" if _JSON_START.match(start) else "delimited"
        yield _FORMATS.get(suffix, by_start), stream


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except SelectorError as error:
        raise SelectorError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SelectorError(
            f'{path}: line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from error
    except RecursionError as error:
        raise SelectorError(f"{path}: its lists or objects are nested too deeply.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise SelectorError(f"Cannot read {path}: {getattr(error, 'strerror', None) or brief(error)}.") from error
