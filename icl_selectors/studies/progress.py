"""How much of a study's evaluation is done, and how long the rest will take."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from tqdm import tqdm

from icl_selectors.harness.run import cells as harness
from icl_selectors.studies.grid import Place
from icl_selectors.studies.selecting import Waiting


class Progress:
    """`sizes` are those of the cells to run, in any unit. A model that has not run yet is given the others' pace."""

    def __init__(self, sizes: Mapping[Place, int]) -> None:
        self._left, self._total = dict(sizes), sum(sizes.values())
        self._seconds: dict[str, float] = {}
        self._timed: Counter[str] = Counter()

    @classmethod
    def of(cls, waiting: Mapping[Place, Waiting]) -> Self:
        return cls({place: harness.size(work.plan) for place, work in waiting.items()})

    @contextmanager
    def running(self, place: Place) -> Iterator[None]:
        """A cell that fails says nothing of the pace."""
        started, label, size = time.monotonic(), place[0], self._left.pop(place)
        yield
        self._seconds[label] = self._seconds.get(label, 0) + time.monotonic() - started
        self._timed[label] += size

    def give_up(self, label: str) -> None:
        self._left = {place: size for place, size in self._left.items() if place[0] != label}

    def describe(self) -> str:
        done = f"{1 - sum(self._left.values()) / self._total:.0%} done"
        if not self._timed:
            return done
        usual = sum(self._seconds.values()) / self._timed.total()
        paces = {label: self._seconds[label] / size for label, size in self._timed.items()}
        seconds = sum(size * paces.get(label, usual) for (label, _), size in self._left.items())
        return f"{done}, about {tqdm.format_interval(seconds)} left"
