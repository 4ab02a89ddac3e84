"""Lets an engine score a whole run's shortlists in one start, with no encoder beside it.

An engine takes all of a card, and is slow to start. So a run ranks twice. In the rehearsal, methods only note what they
would ask, and their rankings are thrown away. The scores then go into the cache, where the real ranking finds them.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from more_itertools import map_reduce
from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.cache import scores
from icl_selectors.core.scorer import Request, Scorer, checked_scores

if TYPE_CHECKING:
    from icl_selectors.encoding.vectors import Vectors


@dataclass(frozen=True)
class _Batch:
    """Requests whose scores are one entry of the cache."""

    key: str
    size: int
    requests: Callable[[], list[Request]]  # a suite's prompts may not fit in memory together
    scorer: Scorer


@dataclass
class _Noted:
    batches: dict[str, _Batch] = field(default_factory=dict)
    vectors: set["Vectors"] = field(default_factory=set)  # which the methods hold on the device


_noted: ContextVar[_Noted | None] = ContextVar("noted", default=None)


@contextmanager
def rehearsal() -> Iterator[None]:
    """Store no ranking that is made inside this block. At the end of the outermost, what was postponed is scored."""
    if _noted.get() is not None:
        yield
        return
    token = _noted.set(noted := _Noted())
    try:
        yield
    finally:
        _noted.reset(token)
    for vectors in noted.vectors:
        vectors.unload()
    for batches in map_reduce(noted.batches.values(), lambda batch: id(batch.scorer)).values():
        _score(batches[0].scorer, batches)


def postponed(scorer: Scorer, requests: Callable[[], list[Request]], vectors: "Vectors") -> bool:
    """Whether this is a rehearsal. If it is, these requests will have their scores in the cache after it."""
    if (noted := _noted.get()) is None:
        return False
    noted.vectors.add(vectors)
    if (own := requests()) and not scores.is_stored(key := cache.digest(scorer.identity, own)):
        noted.batches[key] = _Batch(key, len(own), requests, scorer)
    return True


def _score(scorer: Scorer, batches: list[_Batch]) -> None:
    from icl_selectors.encoding import forward

    def lacking(call: list[_Batch]) -> list[_Batch]:
        return [batch for batch in call if not scores.is_stored(batch.key)]

    def work(call: list[_Batch]) -> None:
        call, started = lacking(call), time.perf_counter()
        found = checked_scores(scorer, [request for batch in call for request in batch.requests()])
        waiting, seconds = iter(found), (time.perf_counter() - started) / len(found)
        for batch in call:
            scores.store(batch.key, list(islice(waiting, batch.size)), seconds * batch.size)
        progress.update(len(found))

    forward.unload()
    calls = {cache.digest([batch.key for batch in call]): call for call in _calls(batches, scorer.smallest_call)}
    try:
        with tqdm(total=sum(batch.size for batch in batches), desc="Scoring shortlists", unit="call") as progress:
            cache.share(calls, done=lambda call: not lacking(call), work=work)
    finally:
        scorer.release()


def _calls(batches: list[_Batch], fewest: int) -> Iterator[list[_Batch]]:
    """Each but the last has at least `fewest` requests."""
    start = size = 0
    for stop, batch in enumerate(batches, 1):
        if (size := size + batch.size) >= fewest or stop == len(batches):
            yield batches[start:stop]
            start, size = stop, 0
