"""Checks what a program hands to `select`."""

import copy
from collections.abc import Collection, Sequence
from numbers import Integral

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Example
from icl_selectors.selection.pool import checked_text
from icl_selectors.selection.query import Query, as_query

MAX_SHOTS = 10_000


def check_shots(k: object) -> None:
    if not isinstance(k, Integral) or not 0 <= int(k) <= MAX_SHOTS:
        raise SelectorError(f"The number of shots (k, or --num_fewshot) must be from 0 to {MAX_SHOTS:,}, not {k!r}.")


def typed_queries(queries: Sequence[str | Example], never: Sequence[Collection[str]] | None = None) -> list[Query]:
    if isinstance(queries, str):
        raise SelectorError("Queries come as a list: pass [query] for a single one.")
    asked = [_query(query, f"Query {number}") for number, query in enumerate(queries)]
    if never is None:
        return asked
    if isinstance(never, str) or len(never := list(never)) != len(asked):
        raise SelectorError(f"never= needs a list of inputs for each of the {len(asked)} queries, even an empty one.")
    asked = list(map(copy.copy, asked))
    for number, (query, others) in enumerate(zip(asked, never, strict=True)):
        inputs = [others] if isinstance(others, str | Example) else others
        query.never += tuple(_query(other, f"never[{number}]").question for other in inputs)
    return asked


def _query(given: str | Example, owner: str) -> Query:
    if isinstance(given, Example):
        return Query(checked_text(given.input, owner), choices=given.choices)
    return as_query(checked_text(given, owner))
