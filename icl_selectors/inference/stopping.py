"""When a generation ends."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from icl_selectors.inference.tokens import as_string, as_tokens


class StopRule:
    """Stops at an end token, or once a stop string shows in the last few tokens: as far back as lm-eval looks."""

    def __init__(self, tokenizer: Any, stop_strings: Sequence[str], end_tokens: Sequence[int]) -> None:
        self._end_tokens = as_string(end_tokens)
        self._lookbacks = {stop: len(tokenizer.encode(stop, add_special_tokens=False)) + 2 for stop in stop_strings}
        # A drafted token is checked again when it is accepted, and answers resemble each other.
        self._decode = lru_cache(maxsize=1 << 14)(lambda tail: tokenizer.decode(as_tokens(tail)))

    def __call__(self, new_tokens: str) -> bool:
        if new_tokens[-1] in self._end_tokens:
            return True
        return any(stop in self._decode(new_tokens[-lookback:]) for stop, lookback in self._lookbacks.items())
