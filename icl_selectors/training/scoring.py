"""Has an LM score candidate shots. Each anchor's scores are cached by the prompts' text, so they are paid for once."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.core.scorer import Request, Scorer, checked_scores
from icl_selectors.encoding import forward
from icl_selectors.errors import log

CALL_SECONDS = 30  # calls grow to about this long, which is what a killed run loses

Pair = tuple[int, int]  # an anchor's number, and a candidate's place in its list


def score_candidates(
    scorer: Scorer, openings: Sequence[Sequence[Hashable]], request: Callable[[int, int], Request], name: str
) -> tuple[list[list[float]], float]:
    """The log-likelihood of `request` for each candidate of each anchor, and the seconds that cached ones once took.

    `openings[anchor][place]` is equal for prompts that begin alike, as those with one candidate do. They are scored
    together, so that a back end with a prefix cache computes that beginning once.
    """
    sizes = list(map(len, openings))
    keys = [
        cache.digest(scorer.identity, [request(anchor, place) for place in range(size)])
        for anchor, size in enumerate(sizes)
    ]
    sheet = _ScoreSheet(keys, sizes)
    saved = sum(entry["seconds"] for entry in sheet.entries)
    alike: dict[Hashable, list[Pair]] = defaultdict(list)
    for anchor, place in sheet.missing():
        alike[openings[anchor][place]].append((anchor, place))
    todo = [pair for pairs in alike.values() for pair in pairs]
    log.info(f"{name} needs {sum(sizes):,} LM calls, of which {sum(sizes) - len(todo):,} are cached.")
    if todo:
        forward.unload()
    fewest = count = max(scorer.smallest_call, *sizes)
    calls = 0
    try:
        with tqdm(total=len(todo), desc=f"Scoring for {name}", unit="call", disable=not todo) as progress:
            while todo:
                chunk, todo = todo[:count], todo[count:]
                started = time.perf_counter()
                scores = checked_scores(scorer, [request(*pair) for pair in chunk])
                seconds = (time.perf_counter() - started) / len(chunk)
                sheet.fill_in(dict(zip(chunk, scores, strict=True)), seconds)
                progress.update(len(scores))
                calls += 1
                if calls == 2:  # the first call also loaded the model
                    left = tqdm.format_interval(seconds * len(todo))
                    log.info(f"Scoring for {name} takes about {left} (minutes:seconds). It is safe to stop and resume.")
                count = max(fewest, min(4 * count, int(CALL_SECONDS / max(seconds, 1e-9))))
    finally:
        scorer.release()
    return [entry["scores"] for entry in sheet.entries], saved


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
