"""A model's scores for one batch of requests, paid for once."""

import time
from collections.abc import Callable
from typing import Any

from icl_selectors.cache import costs
from icl_selectors.cache.entries import read_json, write_json


def stored_scores(key: str, compute: Callable[[], list[float]]) -> list[float]:
    if (entry := read_json("scores", key)) is None:
        started = time.perf_counter()
        entry = store(key, compute(), time.perf_counter() - started)
        costs.note(key, 0)
    costs.note(key, entry["seconds"])
    return list(entry["scores"])


def is_stored(key: str) -> bool:
    return read_json("scores", key) is not None


def store(key: str, scores: list[float], seconds: float) -> dict[str, Any]:
    write_json("scores", key, entry := {"scores": scores, "seconds": seconds})
    return entry
