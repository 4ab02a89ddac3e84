"""The ways to run a model, fastest first, and the choice of the fastest that gives `hf`'s results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from icl_selectors.errors import brief
from icl_selectors.inference.architectures import as_decoder, has_reader
from icl_selectors.inference.fork_generation import generate_on_forks
from icl_selectors.inference.fork_scoring import score_on_forks
from icl_selectors.inference.generation import GenerationRequest, generate
from icl_selectors.inference.limits import Limits
from icl_selectors.inference.network import UnsuitableModelError
from icl_selectors.inference.own_forward import OwnForward
from icl_selectors.inference.probe import SHORTEST, Probe
from icl_selectors.inference.reader import Reader
from icl_selectors.inference.scoring import Score, ScoreRequest, score
from icl_selectors.inference.traits import steady_length, why_no_tree, widest_window_below


@dataclass(frozen=True)
class Way:
    name: str
    action: str  # ends the sentence "hf-icl ..."
    prepare: Callable[[Any], Any]  # makes of a model what the next two take first
    score: Callable[[Any, Sequence[ScoreRequest], Limits, torch.dtype | None], Iterator[tuple[int, Score]]]
    generate: Callable[[Any, Sequence[GenerationRequest], Limits], Iterator[tuple[int, list[int]]]]
    why_not: Callable[[Any], str | None] = lambda _model: None


READER = Way("reader", "uses its own forward pass", lambda model: Reader(as_decoder(model)), score, generate)
TREE = Way("tree", "packs prompts for the model's own forward pass", OwnForward, score, generate, why_no_tree)
FORK = Way("fork", "runs each prompt once and forks its cache", lambda model: model, score_on_forks, generate_on_forks)


class Ladder:
    """Steps down a way whenever a probe fails. A way is probed again only when requests first cross a wider window.

    Scoring and generation have a ladder each, because a way may match `hf` in only one of them.
    """

    def __init__(self, model: Any, ways: Sequence[Way] | None = None, *, generating: bool = False) -> None:
        self.model = model
        self._ways = list(ways or ([READER, TREE, FORK] if has_reader(model) else [TREE, FORK]))
        self._generating = generating
        self._probed_window = -1
        self.refusals: list[str] = []

    def way_for(self, longest: int, max_length: int, limits: Limits) -> Way | None:
        """The way for requests of up to `longest` tokens. None is the stock path."""
        window = widest_window_below(self.model, longest)
        if self._ways and window > self._probed_window:
            length = max(2, int(min(window + SHORTEST, max_length - 1, steady_length(self.model) - 1)))
            # Even building it may fail on a foreign model.
            probe = cache(partial(Probe, self.model, length, generating=self._generating))
            while self._ways and (reason := self._why_not(self._ways[0], probe, limits)):
                self.refusals.append(f"the {self._ways.pop(0).name} way does not suit this model ({reason})")
            self._probed_window = window
        return self._ways[0] if self._ways else None

    def _why_not(self, way: Way, probe: Callable[[], Probe], limits: Limits) -> str | None:
        try:
            if reason := way.why_not(self.model):
                return reason
            prepared = way.prepare(self.model)
            return probe().mismatch(
                lambda requests, limits: way.score(prepared, requests, limits, torch.float32),
                partial(way.generate, prepared),
                limits,
            )
        except UnsuitableModelError as error:
            return str(error)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a model's code may fail in any way on input that its authors never meant
            return brief(error)
