"""Asks the OpenAI-compatible server behind `local-completions` or `local-chat-completions` about its limits."""

from collections.abc import Callable
from typing import Any

import requests

from icl_selectors.errors import SelectorError, log

HARNESS_DEFAULT = 2047  # what these back ends assume when they are given no `max_length`
TIMEOUT = 30


def _is_local_server(lm: Any) -> bool:
    return type(lm).__name__ in ("LocalCompletionsAPI", "LocalChatCompletion") and "/v1/" in (lm.base_url or "")


def _ask(lm: Any, path: str, body: dict[str, Any] | None = None) -> Any:
    """The server's JSON answer, or None if it has no such route."""
    url = lm.base_url.rpartition("/v1/")[0] + path
    settings = {"json": body, "headers": lm.header, "verify": lm.verify_certificate, "timeout": TIMEOUT}
    try:
        response = requests.request("POST" if body else "GET", url, **settings)
        return response.json() if response.ok else None
    except requests.JSONDecodeError:
        return None
    except requests.RequestException as error:
        raise SelectorError(
            f"The model server does not answer ({type(error).__name__}). Selections and scores are cached: start the "
            "server, and run again."
        ) from error


def length_limit(lm: Any) -> int | None:
    """The context length that vLLM or llama.cpp reports."""
    if not _is_local_server(lm):
        return None
    if "served_length" not in vars(lm):
        models = (_ask(lm, "/v1/models") or {}).get("data", [])
        named = [model for model in models if model.get("id") == lm.model] + models
        lengths = [model["max_model_len"] for model in named if model.get("max_model_len")]
        lm.served_length = lengths[0] if lengths else None
        if not lengths:
            lm.served_length = (_ask(lm, "/props") or {}).get("default_generation_settings", {}).get("n_ctx")
    return lm.served_length


def adopt_length_limit(lm: Any) -> None:
    """Replace the back end's guess with the server's limit. A smaller `max_length` from the user stands."""
    if limit := length_limit(lm):
        lm.max_length = limit - 1 if lm.max_length == HARNESS_DEFAULT else min(lm.max_length, limit - 1)
        log.info(f"The server takes {limit} tokens.")


def token_counter(lm: Any) -> Callable[[dict[str, Any]], int] | None:
    """Counts a `prompt` or `messages` as the server will, with its chat template, where it can say."""

    def count(body: dict[str, Any]) -> int | None:
        if "messages" in body and (templated := lm.served_by_llama_cpp and _ask(lm, "/apply-template", body)):
            body = templated
        # vLLM reads `prompt` or `messages`; llama.cpp reads `content`.
        extra = {"content": body.get("prompt"), "add_special": True} if lm.served_by_llama_cpp else {}
        answer = _ask(lm, "/tokenize", {"model": lm.model, **body, **extra})
        return len(answer["tokens"]) if answer and answer.get("tokens") else None

    def checked(body: dict[str, Any]) -> int:
        if (tokens := count(body)) is None:
            raise SelectorError("The model server refused to count a prompt's tokens. Check its log, and run again.")
        return tokens

    if not _is_local_server(lm):
        return None
    lm.served_by_llama_cpp = _ask(lm, "/props") is not None
    return checked if count({"prompt": "a"}) else None
