"""Tells lm-eval's `sglang` back end the length limit of its engine."""

from typing import Any

from icl_selectors.harness.patching import compat


def adopt_sglang_limit(lm: Any) -> None:
    """lm-eval looks for the limit where SGLang no longer keeps it, and then cuts every prompt to 2,048 tokens.

    The engine's longest prompt is a few tokens below the model's context, and lower still when memory is short.
    """
    longest = getattr(lm.model.tokenizer_manager, "max_req_input_len", None)
    if longest:
        compat.lower_length_limit(lm, longest - 1)  # some releases refuse `longest` itself
