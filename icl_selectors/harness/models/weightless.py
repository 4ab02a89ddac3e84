"""A model's tokenizer, chat template and length limit without its weights, for a dry run to write prompts with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from lm_eval.api.model import LM
from lm_eval.models.api_models import JsonChatStr
from lm_eval.models.utils import resolve_max_length
from transformers import AutoConfig, AutoTokenizer

_HUB_ARGUMENTS = ("revision", "subfolder", "trust_remote_code", "token", "cache_dir")


class PromptsWritten(Exception):
    """lm-eval has built every request, and now asks for answers."""


class WeightlessLM(LM):
    """A server is never asked. Where no tokenizer goes by the model's name, tokens are guessed from bytes."""

    tokenizer_name, max_gen_toks = "", 256

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        name = arguments.get("pretrained") or arguments.get("model")
        hub = {key: arguments[key] for key in _HUB_ARGUMENTS if key in arguments}
        self.tokenizer: Any = None
        config = None
        if "base_url" in arguments and "/" not in str(name):  # such a name is the server's own
            name = None
        with suppress(Exception):  # the Hub client has no common base for its errors
            if source := arguments.get("tokenizer") or name:
                self.tokenizer = AutoTokenizer.from_pretrained(source, **hub)
            config = name and AutoConfig.from_pretrained(name, **hub)
        self.known_length = int(arguments.get("max_length") or arguments.get("max_model_len") or 0)
        self.max_length = self.known_length or (resolve_max_length(config, self.tokenizer) if config else None)
        self.backend = "seq2seq" if getattr(config, "is_encoder_decoder", False) else "causal"

    def tok_encode(self, text: str, **_settings: object) -> list[int]:
        return self.tokenizer.encode(text, verbose=False)

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> Any:
        with suppress(Exception):  # there may be none, and one that refuses a role raises what it likes
            ending = {
                "add_generation_prompt": add_generation_prompt,
                "continue_final_message": not add_generation_prompt,
            }
            return self.tokenizer.apply_chat_template(chat_history, tokenize=False, **ending)
        return JsonChatStr(json.dumps(chat_history))

    def generate_until(self, *_requests: object, **_settings: object) -> NoReturn:
        raise PromptsWritten

    loglikelihood = loglikelihood_rolling = generate_until
