"""Checks a fast way against the model as `hf` runs it, since a wrong way often gives results and no error."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.generation import GenerationRequest
from icl_selectors.inference.limits import Limits
from icl_selectors.inference.model_call import call_model, input_device
from icl_selectors.inference.scoring import Score, ScoreRequest

SHORTEST = 64  # tokens, and as many beyond a window
COMPARED = 24  # the last tokens, whose log-probabilities are compared
GENERATED = 8  # as many for generation, where each takes a pass
ALWAYS_ACCEPTED = 1e-4  # a mean gap this small is rounding, even in float32: GPT-2's logits come in steps of 1e-5
NOISE_MULTIPLE = 4

Scorer = Callable[[Sequence[ScoreRequest], Limits], Iterable[tuple[int, Score]]]
Generator = Callable[[Sequence[GenerationRequest], Limits], Iterable[tuple[int, list[int]]]]


class Probe:
    """Two prompts with a common start and two choices each. The choice that is packed last is the one compared.

    `hf` scores with a plain forward pass and generates with `generate`, and the two need not agree: RoBERTa numbers
    its positions from 2 in one and from 0 in the other. So `generating` says which of them is the reference.
    """

    def __init__(self, model: Any, length: int, *, generating: bool) -> None:
        self._model, self._generating = model, generating
        vocabulary = model.config.get_text_config().vocab_size
        ordinary = range(vocabulary // 8, vocabulary // 2)  # special tokens are at either end
        draw = random.Random(0)
        tokens = draw.choices(ordinary[1:], k=length + 1)
        compared = min(GENERATED if generating else COMPARED, length // 2)
        self._context, self._choice = tokens[:-compared], tokens[-compared:]

        def decoy(count: int) -> list[int]:
            return [ordinary[0], *draw.choices(ordinary, k=count - 1)]  # its first token sorts it first

        own = min(8, len(self._context))
        contexts = self._context, self._context[:-own] + decoy(own)
        self._requests = [
            *(ScoreRequest(self._context, self._choice[: count + 1]) for count in range(compared)),
            *(ScoreRequest(context, decoy(compared)) for context in contexts),
            ScoreRequest(contexts[1], self._choice),
        ]

    def mismatch(self, score: Scorer, generate: Generator, limits: Limits) -> str | None:
        """How a way departs from `hf`, if it does so by more than rounding explains."""
        # So cramped that the prompt runs in pieces, which try the kernels that a long prompt would need.
        limits = replace(limits, tokens=min(limits.tokens, max(1, len(self._context) // 2 - 1)), least_prefix=1)
        gaps = {"log-probabilities": self._score_gap(score(self._requests, limits))}
        if self._generating:
            gaps["generated tokens"] = self._token_gap(generate, limits)
        for name, gap in gaps.items():
            if not (gap <= ALWAYS_ACCEPTED or gap <= NOISE_MULTIPLE * self._noise):
                return f"a probe's {name} were {gap:.2g} from hf's, where rounding explains {self._noise:.2g}"
        return None

    def _score_gap(self, results: Iterable[tuple[int, Score]]) -> float:
        scores = dict(results)
        totals = [scores[number][0] for number in range(len(self._choice))]
        return float(np.abs(np.diff(totals, prepend=0) - self._of_choice(self._expected)).mean())

    def _token_gap(self, generate: Generator, limits: Limits) -> float:
        """How much less likely than its best `hf` finds the tokens that we generate. Rounding may flip a near tie."""
        steps = range(len(self._choice))
        requests = [GenerationRequest(self._context + self._choice[:step], 1, lambda _: True) for step in steps]
        answers = dict(generate(requests, limits))
        return float((self._expected.max(axis=1) - self._expected[steps, [answers[step][0] for step in steps]]).mean())

    def _of_choice(self, distributions: np.ndarray) -> np.ndarray:
        return distributions[range(len(self._choice)), self._choice]

    @cached_property
    def _expected(self) -> np.ndarray:
        return self._as_hf()

    @cached_property
    def _noise(self) -> float:
        """How far `hf`'s own results move when its embeddings change in their last bit.

        No fixed bound would do: in half precision, one model rounds a hundred times more than another.
        """
        draw = torch.Generator().manual_seed(0)

        def nudge(_module: torch.nn.Module, _inputs: Any, embedded: Tensor) -> Tensor:
            signs = torch.randint(2, embedded.shape, generator=draw) * 2 - 1
            return embedded * (1 + torch.finfo(embedded.dtype).eps * signs.to(embedded))

        with self._model.get_input_embeddings().register_forward_hook(nudge):
            nudged = self._as_hf()
        return float(np.abs(self._of_choice(nudged) - self._of_choice(self._expected)).mean())

    @torch.inference_mode()
    def _as_hf(self) -> np.ndarray:
        """The log-probabilities of all words, at each token of the choice."""
        logits = self._generation_logits() if self._generating else self._plain_logits()
        return logits.float().log_softmax(dim=-1).cpu().numpy()

    def _plain_logits(self) -> Tensor:
        tokens = np.array([self._context + self._choice[:-1]])
        wanted = np.arange(len(self._context) - 1, tokens.size)
        return call_model(self._model, tokens, wanted, use_cache=False).logits[0]

    def _generation_logits(self) -> Tensor:
        def follow_choice(so_far: Tensor, scores: Tensor) -> Tensor:
            forced = torch.full_like(scores, -torch.inf)
            forced[:, self._choice[so_far.shape[1] - len(self._context)]] = 0
            return forced

        prompt = torch.tensor([self._context], device=input_device(self._model))
        output = self._model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_length=len(self._context) + len(self._choice),
            logits_processor=[follow_choice],
            **{"do_sample": False, "num_beams": 1, "use_cache": True, "eos_token_id": None},
            **{"output_logits": True, "return_dict_in_generate": True},
        )
        return torch.cat(output.logits)
