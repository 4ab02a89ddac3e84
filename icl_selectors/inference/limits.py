"""How much work goes into one forward pass, and what happens when that proves too much."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch

logger = logging.getLogger(__name__)

Asked = TypeVar("Asked")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Limits:
    tokens: int  # a pass takes no further prompt once it holds this many tokens
    logit_rows: int  # positions whose logits are in memory together
    sequences: int  # generations in flight
    cache_bytes: int  # for their keys and values
    draft_odds: float  # the least chance of acceptance at which a draft token pays for itself
    padded_attention: bool  # few large attention calls, or many small ones that waste nothing
    least_prefix: int  # a shorter common prefix is not worth an attention call of its own

    @classmethod
    def for_device(cls, device: torch.device, max_sequences: int = 64, model_bytes: int = 0) -> "Limits":
        cache_bytes = max(1 << 30, model_bytes // 2)
        if device.type == "cpu":
            # Matrix products reach their full rate at a few hundred rows, and every wasted row costs time.
            sequences = min(16, max_sequences)
            return cls(768, 128, sequences, cache_bytes, draft_odds=0.65, padded_attention=False, least_prefix=256)
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            cache_bytes = (free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)) // 2
        return cls(8192, 1024, max_sequences, cache_bytes, draft_odds=0.05, padded_attention=True, least_prefix=512)

    @property
    def piece(self) -> int:
        """The most tokens of one prompt that run in one pass."""
        return 2 * self.tokens

    def prefix_of(self, common: int) -> int:
        """How many of the cached tokens that all lanes have in common are attended to apart."""
        return common if common >= self.least_prefix else 0

    def halved(self) -> "Limits":
        return replace(
            self,
            tokens=max(1, self.tokens // 2),
            logit_rows=max(1, self.logit_rows // 2),
            sequences=max(1, self.sequences // 2),
            cache_bytes=self.cache_bytes // 2,
        )


def encourage_memory_reuse() -> None:
    """Spare a CPU the page faults of activations that go back to the system after every layer.

    glibc keeps freed blocks up to the largest size that it has seen freed, and learns no size beyond 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def halving_on_memory_errors(
    run: Callable[[Sequence[Asked], Limits], Iterator[tuple[int, Result]]],
    requests: Sequence[Asked],
    limits: Limits,
) -> Iterator[tuple[int, Result]]:
    """Yield (request number, result) from `run`, restarting what is unfinished when the device runs out of memory."""
    unfinished = dict(enumerate(requests))
    while unfinished:
        numbers = list(unfinished)
        try:
            for place, result in run(list(unfinished.values()), limits):
                del unfinished[numbers[place]]
                yield numbers[place], result
            return
        except torch.OutOfMemoryError:
            if limits.tokens == 1 and limits.sequences == 1:
                raise
        # Outside the handler, because its traceback keeps the failed pass's tensors alive.
        torch.cuda.empty_cache()
        limits = limits.halved()
        logger.warning("Out of memory: going on with %d tokens a batch.", limits.tokens)
