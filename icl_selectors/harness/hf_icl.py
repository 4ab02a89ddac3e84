"""`--model hf-icl`: lm-eval's `hf` back end, without the work that few-shot prompts make it repeat."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from huggingface_hub import is_offline_mode
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs, postprocess_generated_text
from more_itertools import chunked, map_reduce

from icl_selectors.errors import SelectorError
from icl_selectors.harness.patching.compat import replaced
from icl_selectors.inference import models
from icl_selectors.inference.network import Limits, encourage_memory_reuse
from icl_selectors.inference.requests import (
    GenerationRequest,
    Score,
    ScoreRequest,
    StopRule,
    TokenizedRequest,
    warn_of_truncation,
    with_progress_bar,
)
from icl_selectors.inference.ways import Ladder, Way
from icl_selectors.inference.widening import compute_in_float32, is_slow_on_this_cpu

logger = logging.getLogger(__name__)
PAIRS_A_CALL = 256  # of the tokenizer


class HFICL(HFLM):
    """Takes `hf`'s arguments and gives its results. What the fast path does not cover goes to `hf` itself."""

    def __init__(self, pretrained: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(pretrained, str) and kwargs.get("tp_plan") is None:
            _join_cpu_ranks(kwargs.get("device"))
        if is_offline_mode() and kwargs.get("use_kernels") is None:
            kwargs["use_kernels"] = False  # on a GPU, Transformers would try to fetch them from the Hub, and fail
        super().__init__(pretrained, *args, **kwargs)
        encourage_memory_reuse()
        is_default = kwargs.get("dtype") in ("auto", None) and self.mixed_precision_dtype is None
        self._widened = isinstance(pretrained, str) and is_default and is_slow_on_this_cpu(self.model)
        if self._widened:
            logger.info(f"hf-icl computes in float32, because this CPU would be far slower in {self.model.dtype}.")
            compute_in_float32(self.model)
        self._announced: set[str] = set()
        self._ladders: dict[bool, Ladder] = {}  # by whether they are for generation
        self._encoded: dict[tuple[str, str], tuple[list[int], list[int]]] = {}
        if hasattr(self, "accelerator"):  # `hf` has one whenever it has peers, but heeds it only with several GPUs
            self._rank, self._world_size = self.accelerator.process_index, self.accelerator.num_processes

    def get_model_info(self) -> dict[str, Any]:
        """The results name the precision that the scores were computed in."""
        return super().get_model_info() | ({"model_dtype": torch.float32} if self._widened else {})

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> list[Score]:
        with replaced(self, _encoded={}):
            if self.backend == "causal":
                for pairs in chunked((request.args for request in requests if request.args[0]), PAIRS_A_CALL):
                    self._encode_ahead(pairs)
            return super().loglikelihood(requests, disable_tqdm=disable_tqdm)

    def _encode_ahead(self, pairs: list[tuple[str, str]]) -> None:
        """Splits the tokens where lm-eval does, but encodes a prompt once for all its choices."""
        contexts = list(dict.fromkeys(context for context, _ in pairs))
        texts = [context.rstrip() for context in contexts]  # spaces that end a context go to the continuation
        encoded = self._encode_all(texts + ["".join(pair) for pair in pairs])
        tokens = dict(zip(contexts, encoded, strict=False))
        for (context, continuation), whole in zip(pairs, encoded[len(contexts) :], strict=True):
            self._encoded[context, continuation] = tokens[context], whole[len(tokens[context]) :]

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        return self._encoded.get((context, continuation)) or super()._encode_pair(context, continuation)

    def _encode_all(self, texts: list[str]) -> list[list[int]]:
        """`tok_encode` of each text, on all cores: one core encodes no faster than a GPU scores."""
        start = self.tokenizer.decode(self.prefix_token_id)
        if type(self).tok_encode is not HFLM.tok_encode or any(text.startswith(start) for text in texts):
            return [self.tok_encode(text) for text in texts]
        special = {} if self.add_bos_token is None else {"add_special_tokens": self.add_bos_token}
        return self.tokenizer(texts, return_attention_mask=False, **special)["input_ids"]

    def _loglikelihood_tokens(
        self, requests: Sequence[TokenizedRequest], disable_tqdm: bool = False, override_bs: int | None = None
    ) -> list[Score]:
        limit = self.max_length
        lengths = [len(context) + len(rest) - 1 for _, context, rest in requests]
        if not requests or not (way := self._way_for(min(limit, max(lengths)))):
            return super()._loglikelihood_tokens(requests, disable_tqdm=disable_tqdm, override_bs=override_bs)
        results = [(0.0, True)] * len(requests)  # as `hf` scores a choice with no tokens
        numbers = [number for number, (_, _, continuation) in enumerate(requests) if continuation]
        fitted = [_fit_to_window(requests[number], limit) for number in numbers]
        warn_of_truncation(sum(length > limit for length in lengths), limit)
        scores = way.scores(self.model, fitted, self._limits(), self.softmax_dtype)
        for place, result in with_progress_bar(scores, fitted, "loglikelihood", hidden=disable_tqdm or self.rank > 0):
            results[numbers[place]] = result
            if (texts := requests[numbers[place]][0]) is not None:  # a rolling window has none
                self.cache_hook.add_partial("loglikelihood", texts, result)
        return results

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        longest = max((len(self.tok_encode(request.args[0])) for request in requests), default=0)
        if not longest or not self._way_for(min(longest, self.max_length)):
            return super().loglikelihood_rolling(requests, disable_tqdm=disable_tqdm)
        # `hf` cuts the windows and hands them on a batch at a time. Take them all, and batch by tokens.
        with replaced(self, batch_size_per_gpu=sys.maxsize):
            return super().loglikelihood_rolling(requests, disable_tqdm=disable_tqdm)

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        if self._takes_stock_path(_why_stock_model(self)):
            return super().generate_until(requests, disable_tqdm=disable_tqdm)
        by_settings = map_reduce(range(len(requests)), lambda number: repr(requests[number].args[1]))
        texts: dict[int, str] = {}
        for numbers in by_settings.values():
            alike = [requests[number] for number in numbers]
            is_stock = self._takes_stock_path(_why_stock_generation(self, alike[0].args[1]))
            run = super().generate_until if is_stock else self._generate_greedily
            texts.update(zip(numbers, run(alike, disable_tqdm), strict=True))
        return [texts[number] for number in range(len(requests))]

    def _generate_greedily(self, requests: list[Instance], disable_tqdm: bool) -> list[str]:
        """For requests that all have the same settings."""
        settings = normalize_gen_kwargs(requests[0].args[1], self.max_gen_toks)
        end_of_text = self.tok_decode(self.eot_token_id, skip_special_tokens=False)
        stops = handle_stop_sequences(settings["until"], eos=end_of_text)
        rule = StopRule(self.tokenizer, stops, models.end_tokens(self.model.generation_config, settings))
        max_new = settings["max_gen_toks"]
        if not 0 < max_new < self.max_length:
            raise SelectorError(
                f"max_gen_toks is {max_new}, but must be from 1 to {self.max_length - 1} for this model"
            )
        room = self.max_length - max_new
        prompts = [self._encode_prompt(request.args[0]) for request in requests]
        fitted = [GenerationRequest(prompt[-room:], max_new, rule) for prompt in prompts]
        if not (way := self._way_for(max(map(len, fitted)), generating=True)):
            return super().generate_until(requests, disable_tqdm=disable_tqdm)
        warn_of_truncation(sum(len(prompt) > room for prompt in prompts), room)

        texts = [""] * len(requests)
        answers = way.generations(self.model, fitted, self._limits())
        for number, new in with_progress_bar(answers, fitted, "generate_until", hidden=disable_tqdm or self.rank > 0):
            texts[number] = self._answer_text(new, stops)
            self.cache_hook.add_partial("generate_until", requests[number].args, texts[number])
        return texts

    def _encode_prompt(self, prompt: str) -> list[int]:
        tokens, _ = self.tok_batch_encode([prompt], truncation=self.truncation)
        return tokens[0].tolist() or [self.prefix_token_id]

    def _answer_text(self, tokens: list[int], stops: list[str]) -> str:
        marker = self.think_end_token
        if not isinstance(marker, int):
            return postprocess_generated_text(self.tok_decode(tokens), stops, marker)
        if marker in tokens:
            tokens = tokens[len(tokens) - tokens[::-1].index(marker) :]
        return postprocess_generated_text(self.tok_decode(tokens).lstrip(), stops, None)

    def _detect_batch_size(self, *args: Any, **kwargs: Any) -> int:
        """Each rank decides alone. `hf` would wait here for the others, which may not be on the stock path."""
        with replaced(self, _world_size=1):
            return super()._detect_batch_size(*args, **kwargs)

    def _limits(self) -> Limits:
        model_bytes = sum(weight.nbytes for weight in self.model.parameters())
        return Limits.for_device(models.input_device(self.model), int(self.max_batch_size or 64), model_bytes)

    def _way_for(self, longest: int, *, generating: bool = False) -> Way | None:
        """How requests of up to `longest` tokens are run. None is the stock path."""
        if self._takes_stock_path(_why_stock_model(self)):
            return None
        if longest > (steady := models.steady_length(self.model)):
            self._takes_stock_path(f"beyond {steady} tokens, this model's rotary embeddings depend on the batch")
            return None
        ladder = self._ladders.get(generating)
        if ladder is None or ladder.model is not self.model:
            ladder = self._ladders[generating] = Ladder(self.model, generating=generating)
        way = ladder.way_for(longest, self.max_length, self._limits())
        reasons = "; ".join(ladder.refusals)
        if way is None:
            self._takes_stock_path(reasons)
        elif reasons:
            self._say_once(f"hf-icl {way.action}: {reasons}.")
        return way

    def _takes_stock_path(self, reason: str | None) -> bool:
        if reason:
            self._say_once(f"hf-icl takes the stock hf path, and is no faster: {reason}.")
        return reason is not None

    def _say_once(self, notice: str) -> None:
        if notice not in self._announced:
            self._announced.add(notice)
            logger.warning(notice)


def _join_cpu_ranks(device: str | None) -> None:
    """Under `torchrun`, accelerate connects processes on CPUs only when told to."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and (device == "cpu" or not torch.accelerator.is_available()):
        os.environ["ACCELERATE_USE_CPU"] = "true"


def _why_stock_model(lm: HFLM) -> str | None:
    if lm.backend != "causal":
        return f"the back end is {lm.backend}"
    if lm.mixed_precision_dtype is not None:
        return "mixed_precision_dtype is set"
    return models.why_only_stock(lm.model)


def _why_stock_generation(lm: HFLM, gen_kwargs: dict[str, Any]) -> str | None:
    settings = normalize_gen_kwargs(gen_kwargs, lm.max_gen_toks)
    arguments = {name: value for name, value in settings.items() if name not in ("until", "max_gen_toks")}
    setting = models.why_not_greedy(lm.model.generation_config, arguments)
    return setting and f"generation uses {setting}"


def _fit_to_window(request: TokenizedRequest, limit: int) -> ScoreRequest:
    texts, context, continuation = request
    if not context or len(continuation) > limit:
        raise SelectorError(
            f"cannot score {len(continuation)} tokens after a context of {len(context)}: the context needs one, "
            f"and the continuation may have at most {limit}" + (f" (it is {texts[1][:60]!r})" if texts else "")
        )
    room = limit + 1 - len(continuation)  # the last token is predicted, never fed
    return ScoreRequest(context if len(context) <= room else context[-room:], continuation)
