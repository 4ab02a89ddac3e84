"""Which of a doc's ranked shots its prompt has room for."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Fit(NamedTuple):
    kept: Sequence[int]  # places in the ranking, best first
    passed_over: int = 0  # shots that do not fit even alone
    question_fits: bool = True


def fit_shots(shots: int, too_long: Callable[[Sequence[int]], bool]) -> Fit:
    """The worst shots are dropped first. One that could never fit does not take those after it along."""

    def best_that_fit(places: Sequence[int], known: int) -> Sequence[int]:
        counts = range(known + 1, len(places) + 1)
        return places[: known + bisect.bisect_left(counts, True, key=lambda count: too_long(places[:count]))]

    ranking = range(shots)
    if not too_long(ranking):
        return Fit(ranking)
    kept = best_that_fit(ranking, 0)
    if not kept and too_long([]):
        return Fit([], question_fits=False)
    if not too_long([len(kept)]):
        return Fit(kept)
    usable = [*kept, *(place for place in ranking[len(kept) :] if not too_long([place]))]
    return Fit(best_that_fit(usable, len(kept)), shots - len(usable))
