"""When a shot's answer gives a doc's away: answers are free text, and few rows of the pool have that one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from icl_selectors.core.copies import normal_form


def most_rows_if_rare(rows: int) -> float:
    """1% of them, but from 5 to 20, and in a tiny pool no more than a tenth."""
    return max(1, min(max(5, rows / 100), 20, rows / 10))


def are_free_text(answers: Sequence[str]) -> bool:
    """Labels and letters recur. Where over a tenth of the rows have a rare answer, they are neither."""
    rare = most_rows_if_rare(len(answers))
    return sum(rows for rows in Counter(answers).values() if rows <= rare) > len(answers) / 10


class PoolAnswers:
    def __init__(self, outputs: Sequence[str]) -> None:
        self._outputs, self._form = outputs, cache(normal_form)

    @cached_property
    def _rows(self) -> Counter[str]:
        return Counter(map(self._form, self._outputs))

    def give_away(self, golds: Iterable[str], shown: Iterable[str]) -> bool:
        """Whether one of the answers that a doc was shown is its own, and rare."""
        shared = {*map(self._form, golds)} & {*map(self._form, shown)} - {""}
        return any(self._rows[answer] <= most_rows_if_rare(len(self._outputs)) for answer in shared)
