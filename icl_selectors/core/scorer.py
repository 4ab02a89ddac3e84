"""A language model, as a selector sees it."""

import math
from collections.abc import Sequence
from typing import Protocol

from icl_selectors.errors import SelectorError

Request = tuple[str, str]  # a prompt, and the continuation to score
LONGEST_SCORED = 1000  # characters of a continuation; all of a long one might not fit the LM's context


class Scorer(Protocol):
    """A language model that rates candidate shots. It loads on first use."""

    @property
    def identity(self) -> dict[str, object]:
        """Equal only for models that give the same scores. It is stored, so it holds no secret."""

    @property
    def smallest_call(self) -> int:
        """The fewest requests that are worth a call."""

    def loglikelihoods(self, requests: Sequence[Request]) -> list[float]: ...

    def release(self) -> None:
        """Free the accelerator until the next call."""


def checked_scores(scorer: Scorer, requests: Sequence[Request]) -> list[float]:
    scores = scorer.loglikelihoods(requests) if requests else []
    if any(map(math.isnan, scores)):
        raise SelectorError("The scorer gave NaN log-likelihoods. Load it with dtype=float32 or bfloat16.")
    return scores
