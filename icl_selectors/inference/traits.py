"""What a model's configuration says about the ways in which it can be run."""

import math
from typing import Any

import torch

from icl_selectors.inference.model_call import input_device

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_COMPILING_DEVICES = ("xla", "hpu")
_WINDOW_SETTINGS = ("sliding_window", "attention_chunk_size", "window_size", "attention_window_size")


def why_only_stock(model: Any) -> str | None:
    """What rules out every fast way, if anything does."""
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "set_attn_implementation"):
        return f"{type(model).__name__} is not a Transformers model"
    if hasattr(model, "_orig_mod"):
        return "the model is compiled, and would be compiled again for every batch"
    if not getattr(model.config, "is_causal", True):
        return "the model's attention is not causal"
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None):
            return "the adapter adds tokens to the prompt, or waits for tokens in it"
    if any(hasattr(weight, "device_mesh") for weight in model.parameters()):
        return "the model is split between processes"
    if (device := input_device(model).type) in _COMPILING_DEVICES:
        return f"the device is {device}, which would compile the model again for every batch"
    return None


def why_no_tree(model: Any) -> str | None:
    """What keeps the model's own forward pass from running a packed tree, as far as that shows without trying."""
    kinds = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if others := sorted(kinds - _ATTENTION_LAYERS):
        return f"it has {others[0]} layers"
    if getattr(model, "_is_stateful", False):
        return "it has recurrent layers"
    if not model._can_set_attn_implementation():
        return "it does not use Transformers' attention interface"
    return None


def resumes_only_stepwise(model: Any) -> bool:
    """The first Mamba's layers, also in Jamba and Zamba, forget their state when several more tokens come at once."""
    return any(hasattr(module, "dt_proj") or hasattr(module, "dt_proj_weight") for module in model.modules())


def widest_window_below(model: Any, length: int) -> int:
    """The widest window or chunk that a sequence of this length crosses, or 0."""
    config = model.config.get_text_config()
    sizes = (getattr(config, name, None) for name in _WINDOW_SETTINGS)
    return max((size for size in sizes if isinstance(size, int) and size < length), default=0)


def steady_length(model: Any) -> float:
    """Beyond this many tokens, the rotary embeddings of a whole batch depend on its longest sequence."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    lengths = [math.inf]
    for settings in [rope, *(each for each in rope.values() if isinstance(each, dict))]:  # or one for each layer type
        if settings.get("rope_type") == "longrope":
            lengths.append(settings["original_max_position_embeddings"])
        elif "dynamic" in settings.get("rope_type", ""):
            lengths.append(config.max_position_embeddings)
    return min(lengths)
