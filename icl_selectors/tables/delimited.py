"""CSV and TSV."""

import csv
import re
from collections.abc import Sequence
from typing import Literal

from icl_selectors.errors import SelectorError
from icl_selectors.tables.headers import SEPARATORS, find_start, is_another_header
from icl_selectors.tables.names import column_key
from icl_selectors.tables.table import Layout, Table, numbered

NumberedRows = list[tuple[int, list[str]]]


def delimited_table(text: str, part: str, columns: Sequence[str]) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = re.findall(r".*\n|.+", text)  # `splitlines` would also cut at form feeds and Unicode's separators
    start, separator, has_header = find_start(lines, part, columns)
    table = Table([], delimited=True, has_header=has_header)
    if not (rows := _split(lines[start:], separator, start + 1)):
        return table
    if has_header:
        sections = _sections(rows, columns, table.notes)
    else:
        sections = [(numbered(len(rows[0][1])), rows)]
        if not part:
            table.notes.append(
                f"columns are given by number, so the first line, {lines[start].strip()!r:.60}, is read as a row. "
                "If it is a header, add #header to the file's name."
            )
    for layout, section in sections:
        ends_in_separator = all(len(row) == len(layout) + 1 and not row[-1].strip() for _, row in section)
        for line, row in section:
            if len(row) != len(layout) and not ends_in_separator:
                was_joined = has_header and lines[line - 1].strip().endswith(lines[start].strip())
                quoting = f'put "double quotes" around a value that holds a {SEPARATORS[separator]} or a line break'
                raise SelectorError(
                    f"the {'header' if has_header else 'first row'} has {len(layout)} columns, but line {line} has "
                    f"{len(row)}: {lines[line - 1].strip()!r:.60}. "
                    + (
                        "Put a line break before the header at its end."
                        if was_joined
                        else f"Remove the line, or {quoting}."
                    )
                )
            table.rows.append((layout, row))
    return table


def _sections(rows: NumberedRows, columns: Sequence[str], notes: list[str]) -> list[tuple[Layout, NumberedRows]]:
    """Each header, with the rows below it."""
    (_, header), *rest = rows
    names = {column_key(name) for name in header if name.strip()}
    sections: list[tuple[Layout, NumberedRows]] = [(tuple(header), [])]
    repeats = []
    for line, row in rest:
        if is_another_header(row, names, columns):
            sections.append((tuple(row), []))
            repeats.append(line)
        else:
            sections[-1][1].append((line, row))
    if repeats:
        notes.append(f"took {len(repeats):,} of its lines, from line {repeats[0]:,} on, for headers of joined files.")
    return sections


def _split(lines: Sequence[str], separator: str, first_line: int) -> NumberedRows:
    """Many TSV files quote nothing, so a quotation mark at the start of a value may be plain text."""
    could_be_plain = separator == "\t" and len({line.count("\t") for line in lines if line.strip()}) == 1
    try:
        rows = _parse(lines, separator, first_line, quoted=True)
    except SelectorError:
        if not could_be_plain:
            raise
        return _parse(lines, separator, first_line, quoted=False)
    if could_be_plain and (line := next((line for line, row in rows if "\n" in "".join(row)), None)):
        raise SelectorError(
            f"the quotation mark on line {line} may be plain text, or may open a value of several lines. "
            "Save the file as CSV or JSON Lines."
        )
    return rows


def _parse(lines: Sequence[str], separator: str, first_line: int, *, quoted: bool) -> NumberedRows:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    rows: NumberedRows = []
    line = first_line
    try:
        for row in reader:
            if any(map(str.strip, row)) or not rows:
                rows.append((line, row))
            line = first_line + reader.line_num
    except csv.Error as error:
        raise SelectorError(
            f"a quotation mark on line {line} is not closed where its value ends. "
            'Quote the whole value, and double the marks inside it: "a ""b"" c".'
        ) from error
    return rows
