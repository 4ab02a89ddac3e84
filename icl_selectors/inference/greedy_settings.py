"""Tells plain greedy decoding from everything else that Transformers' `generate` can be asked for."""

from collections.abc import Mapping
from typing import Any

# These matter only to sampling or beam search, are overridden by the caller, or are bookkeeping.
_NO_EFFECT = frozenset(
    {"temperature", "top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"}
    | {"length_penalty", "early_stopping", "use_cache", "max_length"}
    | {"bos_token_id", "eos_token_id", "pad_token_id", "transformers_version"}
)
_NEUTRAL = {
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1,
    "encoder_repetition_penalty": 1,
}


def why_not_greedy(generation_config: Any, arguments: Mapping[str, Any]) -> str | None:
    """The first setting that may change the text. One that is unknown here is assumed to."""
    if "max_length" in arguments:  # it counts the batch's padding
        return f"max_length={arguments['max_length']}"
    for name, value in {**generation_config.to_diff_dict(), **arguments}.items():
        if name.startswith("_") or name in _NO_EFFECT or value is None:
            continue
        if value != _NEUTRAL.get(name, 0):
            return f"{name}={value}"
    return None


def end_tokens(generation_config: Any, arguments: Mapping[str, Any]) -> list[int]:
    tokens = arguments.get("eos_token_id", generation_config.eos_token_id)
    return [tokens] if isinstance(tokens, int) else list(tokens or [])
