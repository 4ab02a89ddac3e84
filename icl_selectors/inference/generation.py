"""Greedy generation. New prompts share a pass with the running sequences, whose drafts that pass verifies."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from icl_selectors.inference.drafts import Drafter
from icl_selectors.inference.lanes import Lane
from icl_selectors.inference.limits import Limits, halving_on_memory_errors
from icl_selectors.inference.network import Network
from icl_selectors.inference.slots import SlotCache
from icl_selectors.inference.tokens import as_string, as_tokens, pieces, shared_length

WORTH_WAITING = 32  # a prompt waits one pass when it can then copy this many more tokens from a neighbour


@dataclass(frozen=True)
class GenerationRequest:
    prompt: Sequence[int]  # not empty
    max_new_tokens: int  # at least one
    should_stop: Callable[[str], bool]  # takes the new tokens so far, one character each

    def __len__(self) -> int:
        """How many positions it may take."""
        return len(self.prompt) + self.max_new_tokens

    @property
    def string(self) -> str:
        return as_string(self.prompt)

    def is_complete(self, string: str) -> bool:
        """`string` is the prompt and at least one new token."""
        new = string[len(self.prompt) :]
        return len(new) >= self.max_new_tokens or self.should_stop(new)


def generate(
    network: Network, requests: Sequence[GenerationRequest], limits: Limits
) -> Iterator[tuple[int, list[int]]]:
    """Yield (request number, new tokens) as the sequences end."""
    return halving_on_memory_errors(partial(_generate, network), requests, limits)


@dataclass
class _Sequence:
    number: int
    request: GenerationRequest
    string: str  # the prompt and what has been accepted

    def accept(self, draft: str, predicted: str) -> bool:
        """Take the predictions up to the first that departs from the draft. Returns whether the sequence ended."""
        for token in predicted[: shared_length(draft, predicted) + 1]:
            self.string += token
            if self.request.is_complete(self.string):
                return True
        return False


@torch.inference_mode()
def _generate(
    network: Network, requests: Sequence[GenerationRequest], limits: Limits
) -> Iterator[tuple[int, list[int]]]:
    sequences = (_Sequence(number, request, request.string) for number, request in enumerate(requests))
    queue = deque(sorted(sequences, key=lambda sequence: sequence.string))  # shared prefixes become neighbours
    cache = SlotCache(network, max(map(len, requests)), len(requests), limits)
    drafter = Drafter(limits.draft_odds)
    running: dict[int, _Sequence] = {}
    while queue or running:
        for slot in _admit(queue, running, cache, limits.tokens):
            _read_if_long(network, running[slot].string[:-1], slot, cache, limits)
        guesses = {slot: drafter.draft(each.string, each.request.is_complete) for slot, each in running.items()}
        drafts = {slot: "".join(guess.token for guess in guesses[slot][:-1]) for slot in running}
        for slot, predicted in _predict(network, running, drafts, cache, limits).items():
            sequence = running[slot]
            known = len(sequence.string)
            has_ended = sequence.accept(drafts[slot], predicted)
            drafter.learn(guesses[slot], sequence.string[known:])
            cache.contents[slot] = sequence.string[:-1]  # rejected drafts are simply overwritten later
            if has_ended:
                del running[slot]
                yield sequence.number, as_tokens(sequence.string[len(sequence.request.prompt) :])


def _admit(
    queue: deque[_Sequence], running: dict[int, _Sequence], cache: SlotCache, token_budget: int
) -> Iterator[int]:
    """Move prompts from the queue to free slots, and yield each slot."""
    free = [slot for slot in range(len(cache.contents)) if slot not in running]
    tokens, previous = 0, ""
    while queue and free and tokens < token_budget:
        reusable = queue[0].string[:-1]  # the last token must run, for its logits
        cached, source = cache.longest_prefix(reusable)
        if shared_length(reusable, previous) >= cached + WORTH_WAITING:
            return
        slot = source if source in free else free[0]
        free.remove(slot)
        cache.copy_prefix(source, slot, cached)
        running[slot] = queue.popleft()
        previous = running[slot].string
        yield slot
        tokens += len(previous) - len(cache.contents[slot])


def _read_if_long(network: Network, string: str, slot: int, cache: SlotCache, limits: Limits) -> None:
    """Cache a long prompt in passes of its own, where all its earlier tokens are the prefix and need no mask."""
    cached = len(cache.contents[slot])
    if (len(string) - cached) * len(string) <= limits.piece**2:
        return
    for start, stop in pieces(cached, len(string), limits.piece):
        lanes = [Lane.of_sequence(slot, stop, start, stop - 1, prefix=start)]
        network.outputs(as_tokens(string[start:stop]), lanes, cache.store_for(lanes), padded=limits.padded_attention)
    cache.contents[slot] = string


def _predict(
    network: Network, running: dict[int, _Sequence], drafts: dict[int, str], cache: SlotCache, limits: Limits
) -> dict[int, str]:
    """For each slot, the most likely token after its string, and after each token of its draft."""
    tokens: list[int] = []
    lanes = []
    prefix = limits.prefix_of(cache.common_length(running)) if len(running) > 1 else 0
    for slot, sequence in running.items():
        string, cached = sequence.string + drafts[slot], len(cache.contents[slot])
        tokens += as_tokens(string[cached:])
        lanes.append(Lane.of_sequence(slot, len(string), cached, len(sequence.string) - 1, prefix))
    outputs = network.outputs(tokens, lanes, cache.store_for(lanes), padded=limits.padded_attention)
    parts = outputs.tensor_split(-(-len(outputs) // limits.logit_rows))
    best = iter(torch.cat([network.logits(part).argmax(dim=-1) for part in parts]).tolist())
    return {lane.index: as_string(islice(best, len(lane.wanted))) for lane in lanes}
