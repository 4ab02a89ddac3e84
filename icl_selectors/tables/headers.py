"""Finds the separator of a CSV or TSV file, and which of its lines are headers."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from icl_selectors.errors import SelectorError
from icl_selectors.tables.names import column_key, first_reading, is_number, readings

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
MAX_TITLE_LINES = 50
_SAMPLE_ROWS = 200
LINES_TO_START = 1000  # are enough for `find_start`


class Start(NamedTuple):
    line: int  # from 0: the header's, or else the first row's
    separator: str
    has_header: bool = True


def find_start(lines: Sequence[str], part: str, columns: Sequence[str]) -> Start:
    """`part` is `header` or `noheader` where the user has said which."""
    if part not in ("", "header", "noheader"):
        raise SelectorError(f"after the name of a CSV file, write #header or #noheader, not #{part}.")
    first = next((n for n, line in enumerate(lines[: MAX_TITLE_LINES + 1]) if line.strip(' \t\n,;|"')), None)
    if first is None:
        raise SelectorError(f"the first {MAX_TITLE_LINES} lines are blank. The column names must come before them.")
    numbers = [readings(column)[-1][0].strip() for column in columns]
    if part != "noheader" and not all(map(is_number, numbers)):
        return _line_with(lines, columns)
    first += lines[first].strip().lower() in [f"sep={separator}".strip() for separator in SEPARATORS]  # Excel's hint
    separator, width = _even_separator(lines[first:])
    if not part and columns:
        return Start(first, separator, _numbers_are_names(next(_cells(lines[first:], separator), []), columns, numbers))
    if part == "noheader":
        return Start(first, separator, has_header=False)
    return Start(first + _title_lines(lines[first:], separator, width), separator)


def is_another_header(cells: Sequence[str], header: set[str], columns: Sequence[str]) -> bool:
    """Files that were joined end to end each bring one, perhaps in another order or with other columns too."""
    keys = {column_key(cell) for cell in cells if cell.strip()}
    if not (shared := keys & header) or len(shared) < min(2, len(header)):
        return False
    if wanted := [column for column in columns if first_reading(list(header), column)]:
        has_enough = all(first_reading(cells, column) for column in wanted)
    else:
        has_enough = sum(len(key) > 1 for key in shared) > 1  # below the names A to D, a row may hold those letters
    return has_enough or keys <= header or keys >= header


def _line_with(lines: Sequence[str], columns: Sequence[str]) -> Start:
    """The first line that has all the columns, or else the likeliest, so that the message can list its names."""

    def likelihood(start: Start) -> tuple[int, bool, int]:
        cells = _first_row(lines, start.line, start.separator)
        found = sum(bool(first_reading(cells, column)) for column in names)
        return found, _width(cells) > 1 and found < len(columns), -start.line

    names = [column for column in columns if not is_number(column)]
    numbers = [number for number, line in enumerate(lines[: MAX_TITLE_LINES + 1]) if line.strip()]
    return max((Start(number, separator) for number in numbers for separator in SEPARATORS), key=likelihood)


def _title_lines(lines: Sequence[str], separator: str, width: int) -> int:
    """With no names to look for, the header is the first line that is as wide as the rows and has several values."""
    rows = [row for row in islice(_cells(lines, separator), _SAMPLE_ROWS) if len(row) == width]
    width -= not any(row[-1].strip() for row in rows)  # a separator at the end of each
    starts = (_first_row(lines, number, separator) for number in range(min(len(lines), MAX_TITLE_LINES + 1)))
    return next((n for n, cells in enumerate(starts) if len(cells) >= width and _width(cells) >= min(2, width)), 0)


def _even_separator(lines: Sequence[str]) -> tuple[str, int]:
    """The separator that cuts the largest share of rows into one number of values, and that number."""
    shares, widths = {}, {}
    for separator in SEPARATORS:
        counts = Counter(map(len, islice(_cells(lines, separator), _SAMPLE_ROWS)))
        widths[separator], rows = max(counts.items(), key=lambda item: item[::-1], default=(1, 0))
        shares[separator] = rows / counts.total() if widths[separator] > 1 else 0
    best = [separator for separator, share in shares.items() if share == max(shares.values())]
    if "\t" in best or len(best) == 1:  # texts seldom hold tabs
        separator = "\t" if "\t" in best else best[0]
        return separator, widths[separator]
    raise SelectorError(
        f"its values may be separated by {' or by '.join(SEPARATORS[one] + 's' for one in best)}. "
        "Give it a header, and the columns by name."
    )


def _numbers_are_names(first_row: Sequence[str], columns: Sequence[str], numbers: Sequence[str]) -> bool:
    """Columns are given by number where a file has no header, but pandas writes the header `0,1,2`."""
    names = [cell.strip() for cell in first_row if cell.strip()]
    if not all(first_reading(names, column) for column in columns):
        return False
    are_positions = all(1 <= int(number) <= len(first_row) for number in numbers)
    if not are_positions or names == [str(number) for number in range(len(names))]:
        return True
    raise SelectorError(
        f"its first line holds {' and '.join(columns)}, so it may be a header or a row. Say which, "
        "with #header or #noheader after the file's name."
    )


def _cells(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    return filter(_width, csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _first_row(lines: Sequence[str], number: int, separator: str) -> list[str]:
    """It goes on over several lines where a quoted name holds line breaks."""
    return next(csv.reader(lines[number : number + MAX_TITLE_LINES], delimiter=separator, skipinitialspace=True))


def _width(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
