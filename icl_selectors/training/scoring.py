"""Has an LM score candidate shots. Each anchor's scores are cached by the prompts' text, so they are paid for once."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from more_itertools import map_reduce
from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.encoding.encoder import unload_encoders
from icl_selectors.errors import log
from icl_selectors.examples import Request, Scorer, checked_scores

CALL_SECONDS = 30  # calls grow to about this long, which is what a killed run loses

Candidate = TypeVar("Candidate")  # a shot, or a set of shots
Pair = tuple[int, int]  # an anchor's number, and a candidate's place in its list


def rank_candidates(
    scorer: Scorer,
    candidates: Sequence[Sequence[Candidate]],
    request: Callable[[int, Candidate], Request],
    opening: Callable[[int, Candidate], Hashable],
    name: str,
) -> list[list[Candidate]]:
    """Each anchor's candidates by falling log-likelihood of `request`.

    Both functions take an anchor's number and one of its candidates. `opening` is equal for prompts that begin alike.
    They are scored together, so that a back end with a prefix cache computes that beginning once.
    """
    sizes = list(map(len, candidates))
    keys = [
        cache.digest(scorer.identity, [request(anchor, one) for one in own]) for anchor, own in enumerate(candidates)
    ]
    sheet = _ScoreSheet(keys, sizes)
    cache.note_cost(cache.digest(keys), sum(entry["seconds"] for entry in sheet.entries))
    alike = map_reduce(sheet.missing(), lambda pair: opening(pair[0], candidates[pair[0]][pair[1]]))
    todo = [pair for pairs in alike.values() for pair in pairs]
    cached = sum(sizes) - len(todo)
    log.info(f"{name} needs {sum(sizes):,} LM calls, of which {cached:,} are cached. It is safe to stop and resume.")
    if todo:
        unload_encoders()
    fewest = count = max(scorer.smallest_call, *sizes)
    try:
        with tqdm(total=len(todo), desc=f"Scoring for {name}", unit="call", disable=not todo) as progress:
            while todo:
                chunk, todo = todo[:count], todo[count:]
                started = time.perf_counter()
                scores = checked_scores(scorer, [request(anchor, candidates[anchor][place]) for anchor, place in chunk])
                seconds = (time.perf_counter() - started) / len(chunk)
                sheet.fill_in(dict(zip(chunk, scores, strict=True)), seconds)
                progress.update(len(scores))
                count = max(fewest, min(4 * count, int(CALL_SECONDS / max(seconds, 1e-9))))
    finally:
        scorer.release()
    orders = (np.argsort(-np.array(entry["scores"]), kind="stable") for entry in sheet.entries)
    return [[own[place] for place in order] for own, order in zip(candidates, orders, strict=True)]


class _ScoreSheet:
    """Each anchor's scores, with None for those still to come.

    A finished anchor has a cache entry of its own. A call adds a little to thousands of others, so these share one
    entry. It is named after the first anchor, which a run with more or fewer anchors has too.
    """

    def __init__(self, keys: list[str], sizes: list[int]) -> None:
        self._keys, self._shared_key = keys, cache.digest("unfinished", keys[0])
        self._unfinished: dict[str, Any] = cache.read_json("scores", self._shared_key) or {}
        self.entries: list[dict[str, Any]] = [
            cache.read_json("scores", key) or self._unfinished.get(key) or {"scores": [None] * size, "seconds": 0.0}
            for key, size in zip(keys, sizes, strict=True)
        ]

    def missing(self) -> list[Pair]:
        return [
            (anchor, place)
            for anchor, entry in enumerate(self.entries)
            for place, score in enumerate(entry["scores"])
            if score is None
        ]

    def fill_in(self, scores: dict[Pair, float], seconds_each: float) -> None:
        for (anchor, place), score in scores.items():
            self.entries[anchor]["scores"][place] = score
            self.entries[anchor]["seconds"] += seconds_each
        for anchor in {anchor for anchor, _ in scores}:
            key, entry = self._keys[anchor], self.entries[anchor]
            if None in entry["scores"]:
                self._unfinished[key] = entry
            else:
                cache.write_json("scores", key, entry)
                self._unfinished.pop(key, None)
        cache.write_json("scores", self._shared_key, self._unfinished)
