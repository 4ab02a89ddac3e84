"""How many tokens a model is given to read."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from lm_eval.models.api_models import JsonChatStr

from icl_selectors.harness.models.token_counts import Prompt, TokenCounter
from icl_selectors.harness.protocols import LM


def prompt_tokens(requests: Iterable[tuple[int, Sequence[Any]]], lm: LM) -> int:
    """Each request is its doc's number and its arguments. A prompt counts once, however many choices follow it."""
    prompts = {(doc, _as_prompt(arguments[0])) for doc, arguments in requests}
    return sum(map(TokenCounter(lm).count, (prompt for _, prompt in prompts if prompt)))


def _as_prompt(given: object) -> Prompt:
    return given if isinstance(given, str | JsonChatStr) else JsonChatStr(json.dumps(given))
