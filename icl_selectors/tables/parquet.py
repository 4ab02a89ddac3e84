"""Parquet."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from icl_selectors.errors import SelectorError, brief
from icl_selectors.tables.names import first_reading, position_of, unknown_name
from icl_selectors.tables.table import Table


def parquet_rows(stream: BinaryIO) -> int:
    import pyarrow as pa
    from pyarrow import parquet

    with suppress(pa.ArrowException):  # reading it will say why
        return parquet.read_metadata(stream).num_rows
    return 0


def parquet_table(stream: BinaryIO, columns: Sequence[str] | None) -> Table:
    """Only `columns`, with their numbers and dates as text. Given None, every column with its own type."""
    import pyarrow as pa
    from pyarrow import parquet

    def texts(array: Any) -> list[Any]:
        if pa.types.is_nested(array.type):
            return array.to_pylist()
        # Arrow's own cast, since Python would write a 32-bit 0.1 as 0.10000000149011612.
        values = array.cast("large_string").to_pylist()
        return [None if value == "nan" else value for value in values] if pa.types.is_floating(array.type) else values

    try:
        file = parquet.ParquetFile(stream)
        names = file.schema_arrow.names
        table = file.read(None if columns is None else list(dict.fromkeys(_name(names, one) for one in columns)))
        arrays = [array.to_pylist() if columns is None else texts(array) for array in table.columns]
    except pa.ArrowException as error:
        raise SelectorError(f"it is not a Parquet file with text in these columns ({brief(error)}).") from error
    layout = tuple(table.column_names)
    return Table([(layout, values) for values in zip(*arrays, strict=True)])


def _name(names: Sequence[str], typed: str) -> str:
    if not (reading := first_reading(names, typed)):
        raise unknown_name("column", typed, names)
    return names[position_of(names, reading[0]) or 0]
