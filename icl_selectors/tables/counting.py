"""Counts a file's rows without holding them, so that one with too many is refused before it fills the memory."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

from icl_selectors.tables.headers import LINES_TO_START, find_start

_CHUNK = 2**22  # characters
_BETWEEN_RECORDS = re.compile(r"[\s,\]\ufeff]*")


def delimited_rows(stream: TextIO, part: str, columns: Sequence[str]) -> Iterator[object]:
    csv.field_size_limit(2**31 - 1)
    head = list(islice(stream, LINES_TO_START))
    if not "".join(head).strip():
        return
    start = find_start(head, part, columns)
    rows = csv.reader(chain(head[start.line :], stream), delimiter=start.separator, skipinitialspace=True)
    yield from islice((row for row in rows if "".join(row).strip()), start.has_header, None)


def json_rows(stream: TextIO, _part: str, _columns: Sequence[str]) -> Iterator[object]:
    """The lines of JSON Lines, or the items of one list. It gives up on a value that is damaged or fills a chunk."""
    decode, text = json.JSONDecoder().raw_decode, stream.read(_CHUNK).lstrip().removeprefix("[")
    while True:
        end = 0
        try:
            while gap := _BETWEEN_RECORDS.match(text, end):
                record, end = decode(text, gap.end())
                if isinstance(record, dict | list):
                    yield record
        except ValueError:
            if not end or not (more := stream.read(_CHUNK)):
                return
            text = text[end:] + more
