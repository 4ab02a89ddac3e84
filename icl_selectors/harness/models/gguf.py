"""lm-eval's `gguf` back end, which knows its model only by an address, where another may be served tomorrow."""

from typing import Any

import requests

from icl_selectors import cache
from icl_selectors.errors import SelectorError

NAMES = ("gguf", "ggml", "GGUFLM")  # an object goes by its class
TIMEOUT = 300  # seconds, as for lm-eval's other servers


def served_model(base_url: str, text: str) -> str:
    """A digest of the names that the server lists, and of how it scores `text`. Many files are called model.gguf."""
    probe: dict[str, Any] = {"prompt": text, "max_tokens": 1, "echo": True, "logprobs": 10, "temperature": 0.0}
    probe["cache_prompt"] = False  # so that what llama.cpp read before cannot change the scores
    try:
        answer = requests.post(f"{base_url}/v1/completions", json=probe, timeout=TIMEOUT)
        answer.raise_for_status()
        choice = answer.json(parse_float=lambda number: round(float(number), 2))["choices"][0]
        return cache.digest(_names(base_url), choice.get("text"), choice.get("logprobs"))
    except (requests.RequestException, LookupError) as error:  # its text may quote a key in the address
        raise SelectorError(
            f"The gguf server does not say which model it holds ({type(error).__name__}). Check it, and base_url."
        ) from error


def _names(base_url: str) -> list[Any]:
    listing = requests.get(f"{base_url}/v1/models", timeout=TIMEOUT)
    return [[one.get("id"), one.get("meta")] for one in listing.json().get("data") or []] if listing.ok else []
