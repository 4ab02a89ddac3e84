"""JSON, JSON Lines and Parquet, whose values have types. Each becomes the text that JSON writes for it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icl_selectors.errors import SelectorError, brief
from icl_selectors.tables.columns import column_key, column_position

_SPACE = re.compile(r"\s*")


class _Number(str):
    """A JSON number as it was typed: 1.50 is not 1.5."""


def json_rows(text: str, columns: Sequence[str]) -> list[list[str]]:
    records = _records(list(_json_values(text)), columns)
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise SelectorError(
                f'record {number} is {_as_json(record):.60}, not an object such as {{"name": "value"}}.'
            )
    if not records:
        return []
    # Each layout of keys is matched by itself, since records that were put together may differ in letter case.
    layouts = dict.fromkeys(map(tuple, records))
    names = list({column_key(name): name for layout in layouts for name in layout}.values())
    for column in columns:
        column_position(names, column)
    keys = {layout: [_key(layout, column) for column in columns] for layout in layouts}
    return [[_as_text(record.get(key)) for key in keys[tuple(record)]] for record in records]


def parquet_rows(path: Path, columns: Sequence[str]) -> list[list[str]]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with path.open("rb") as stream:
            file = parquet.ParquetFile(stream)
            names = file.schema_arrow.names
            wanted = [names[column_position(names, column)] for column in columns]
            table = file.read(list(dict.fromkeys(wanted)))
        # Arrow's own cast, since Python would write a 32-bit 0.1 as 0.10000000149011612.
        arrays = [
            table[name] if pa.types.is_nested(table[name].type) else table[name].cast("large_string") for name in wanted
        ]
    except pa.ArrowException as error:
        raise SelectorError(f"it is not a Parquet file with text in these columns ({brief(error)}).") from error
    return [list(map(_as_text, row)) for row in zip(*(array.to_pylist() for array in arrays), strict=True)]


def _json_values(text: str) -> Iterator[Any]:
    """One value for JSON, one a line for JSON Lines. Files of either kind come under either name."""
    decoder = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)
    end = 0
    while space := _SPACE.match(text, end):
        if space.end() == len(text):
            return
        try:
            value, end = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise SelectorError(
                f"line {error.lineno}, column {error.colno} is not JSON ({error.msg}), "
                f"at {text[error.pos : error.pos + 20]!r}. JSON allows no comments, trailing commas or single quotes."
            ) from error
        except RecursionError as error:
            raise SelectorError("its lists or objects are nested too deeply.") from error
        yield value


def _records(values: list[Any], columns: Sequence[str]) -> list[Any]:
    if len(values) > 1 or not isinstance(whole := values[0], list | dict):
        return values
    if isinstance(whole, list):
        return whole
    if not any(_key(list(whole), column) for column in columns):  # {"data": [...]}, or records by their id
        lists = [part for part in whole.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
        if len(lists) > 1:
            raise SelectorError(f"it holds several lists of records ({', '.join(whole)}). Give each its own file.")
        by_id = all(isinstance(part, dict) for part in whole.values())
        return lists[0] if lists else list(whole.values()) if by_id else values
    if all(isinstance(part, list | dict) for part in whole.values()):  # column by column, as pandas writes
        by_column = {name: part if isinstance(part, dict) else dict(enumerate(part)) for name, part in whole.items()}
        rows, *others = (part.keys() for part in by_column.values())
        if any(other != rows for other in others):
            raise SelectorError("its columns do not all have the same rows.")
        return [{name: part[row] for name, part in by_column.items()} for row in rows]
    return values


def _key(names: Sequence[str], column: str) -> str | None:
    return names[column_position(names, column)] if column_key(column) in map(column_key, names) else None


def _as_text(value: object) -> str:
    return "" if value is None else str(value) if isinstance(value, str) else _as_json(value)


def _as_json(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(name)}: {_as_json(part)}" for name, part in value.items()) + "}"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False, default=str)
