"""CSV and TSV. The header is the first line that has the wanted columns, and it tells the separator."""

import csv
import re
from collections.abc import Sequence
from typing import Literal

from icl_selectors.errors import SelectorError
from icl_selectors.tables.columns import column_key, column_position

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
MAX_TITLE_LINES = 50

NumberedRows = list[tuple[int, list[str]]]


def delimited_rows(text: str, columns: Sequence[str]) -> list[list[str]]:
    csv.field_size_limit(2**31 - 1)
    lines = re.findall(r".*\n|.+", text)  # `splitlines` would also cut at form feeds and Unicode's separators
    start, separator = _find_header(lines, columns)
    (_, header), *rows = _split(lines[start:], separator, start + 1)
    positions = [column_position(header, column) for column in columns]
    rows = [(line, row) for line, row in rows if row != header]  # files that were joined end to end repeat it
    ends_in_separator = all(len(row) == len(header) + 1 and not row[-1].strip() for _, row in rows)
    for line, row in rows:
        if len(row) != len(header) and not ends_in_separator:
            raise SelectorError(
                f"the header has {len(header)} columns, but line {line} has {len(row)}: "
                f'{lines[line - 1].strip()!r:.60}. Remove the line, or put "double quotes" around a value that holds '
                f"a {SEPARATORS[separator]} or a line break."
            )
    return [[row[position] for position in positions] for _, row in rows]


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str]:
    """Where no line has all the columns, the likeliest one, so that the message can list its names."""
    wanted = set(map(column_key, columns))
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[: MAX_TITLE_LINES + 1])
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise SelectorError(f"the first {MAX_TITLE_LINES} lines are blank. The column names must come before them.")

    def likelihood(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        number, _, cells = candidate
        found = len(wanted.intersection(map(column_key, cells)))
        return found, sum(bool(cell.strip()) for cell in cells) > 1 and found < len(wanted), -number

    return max(candidates, key=likelihood)[:2]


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
