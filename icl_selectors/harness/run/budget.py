"""Whether a prompt fits the model, with room for its answer."""

import json
from collections.abc import Sequence

from lm_eval.models.api_models import JsonChatStr

from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.models import server
from icl_selectors.harness.models.answer_room import AnswerRoom, answer_room
from icl_selectors.harness.models.token_counts import Prompt, TokenCounter
from icl_selectors.harness.protocols import LM, Instance

SPECIAL_TOKENS = 16  # more than a tokenizer adds, or than it gains where prompt and answer meet
LARGE_SHARE = 0.25  # of the limit; an answer that keeps this much is named when shots are dropped


class Budget:
    """One task's. Its requests show what is counted and what can be cut, so `fits` settles `limit` and `exact`."""

    def __init__(self, lm: LM, max_tokens: int | None) -> None:
        server.adopt_length_limit(lm)
        self._lm, self._max_tokens, self._counter = lm, max_tokens, TokenCounter(lm)
        self._answers_apart = getattr(lm, "backend", None) == "seq2seq"
        self._generates = self._has_warned = False

    @property
    def limit(self) -> int | None:
        return min(filter(None, [self._model_limit(), self._max_tokens]), default=None)

    @property
    def exact(self) -> bool:
        return self._counter.exact

    def _model_limit(self) -> int | None:
        lm = self._lm
        if server.is_client(lm):
            # Without a known length, lm-eval's guess binds only where lm-eval would cut the prompt to it.
            sends_whole = self._generates and not lm.tokenized_requests
            return lm.max_length if lm.known_length or (self._counter.has_tokenizer and not sends_whole) else None
        is_known = self._counter.has_tokenizer or getattr(lm, "known_length", None)
        length = getattr(lm, "max_length", None) if is_known else None
        return length - 1 if length and "VLLM" in server.kinds_of(lm) else length  # vLLM generates a token to score

    def fits(self, requests: Sequence[Instance], in_place_of_gold: str | None = None) -> bool:
        """Whether all the harness's requests for one doc fit. A continuation that is the gold gives way to another."""
        self._generates = all(request.request_type == "generate_until" for request in requests)
        if (limit := self.limit) is None:
            return True
        endings: dict[Prompt, list[str]] = {}
        for request in requests:
            prompt, second = request.args[:2]
            prompt = JsonChatStr(json.dumps(prompt)) if isinstance(prompt, list) else prompt
            if self._answers_apart:
                endings[prompt] = []
            elif request.request_type != "generate_until":
                endings.setdefault(prompt, []).append(str(second) if in_place_of_gold is None else in_place_of_gold)
            elif not self._fits_with_answer(prompt, answer_room(self._lm, second), limit, request):
                return False
        return all(self._fits(prompt, texts, limit) for prompt, texts in endings.items())

    def _fits_with_answer(self, prompt: Prompt, room: AnswerRoom, limit: int, request: Instance) -> bool:
        if room.tokens < limit and self._fits(prompt, [], limit - room.tokens):
            return True
        of_limit = f"the selector's max_tokens={limit}" if limit == self._max_tokens else f"the {limit} tokens allowed"
        cause = f"{getattr(request, 'task_name', 'A task')}: {room} keeps"
        remedy = f"Lower it with --gen_kwargs {room.setting}=N."
        if room.overruled:
            remedy = f"On this back end {room.overruled} does not lower it: use --gen_kwargs {room.setting}=N."
        if room.tokens >= limit:
            raise SelectorError(f"{cause} all of {of_limit} for the answer, and leaves no room for any shot. {remedy}")
        if not self._has_warned and (room.overruled or room.tokens >= LARGE_SHARE * limit):
            self._has_warned = True
            log.warning(
                f"{cause} all but {limit - room.tokens} of {of_limit} for the answer. Shots are dropped to fit, and "
                f"a doc that needs more with one shot has no room for any. {remedy}"
            )
        return False

    def _fits(self, prompt: Prompt, endings: list[str], limit: int) -> bool:
        """Tokenises only as much as it takes to be sure: no text has more tokens than bytes."""
        count, longest = self._counter.count, max(endings, key=lambda ending: len(ending.encode()), default="")
        if not isinstance(prompt, str):
            return count(prompt) <= limit
        if not self._counter.has_tokenizer:
            return count(prompt + longest) <= limit
        spare = limit - len(longest.encode()) - SPECIAL_TOKENS
        if len(prompt.encode()) <= spare or (tokens := count(prompt)) <= spare:
            return True
        return tokens <= limit and all(count(prompt + ending) <= limit for ending in endings)
