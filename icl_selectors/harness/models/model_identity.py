"""Tells LMs apart, so that one model's cached scores or results never stand for another's."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icl_selectors import cache
from icl_selectors.core.backends import stock_backend, without_speed
from icl_selectors.core.pairs import model_arguments
from icl_selectors.core.secrets import without_secrets
from icl_selectors.encoding.revisions import revision_of
from icl_selectors.harness.models import gguf

SAMPLE_TEXT = "Two tokenizers rarely agree:\n\t12,345 naïve_words() 語"


def model_identity(model: object, model_args: str | Mapping[str, Any] | None) -> dict[str, object]:
    """The back end, the arguments that can change a score, and the weights' revision. Loads no model."""
    if not isinstance(model, str):
        return _instance_identity(model)
    given = model_arguments(model_args)
    arguments = without_speed(without_secrets(given))
    identity: dict[str, object] = {"model": stock_backend(model), "model_args": arguments}
    if model in gguf.NAMES and given.get("base_url"):
        identity["served"] = gguf.served_model(given["base_url"], SAMPLE_TEXT)
    elif "base_url" not in given:
        for name in ("pretrained", "peft", "delta", "lora_local_path"):
            if isinstance(given.get(name), str):
                identity[f"{name}_revision"] = _revision(name, given)
            elif given.get(name) is not None:
                arguments[name] = _weights_digest(given[name])
        if isinstance(tokenizer := given.get("tokenizer"), str) and Path(tokenizer).expanduser().exists():
            identity["tokenizer_revision"] = revision_of(tokenizer)
    return identity


def _revision(argument: str, given: Mapping[str, Any]) -> str:
    file = "adapter_config.json" if argument in ("peft", "lora_local_path") else "config.json"
    if argument == "pretrained":
        file = Path(given.get("subfolder") or "", given.get("gguf_file") or file).as_posix()
    hub = {name: given[name] for name in ("cache_dir", "token") if name in given}
    return revision_of(given[argument], given.get("revision"), role="model", file=file, **hub)


def _instance_identity(lm: Any) -> dict[str, object]:
    """Each kind of back end keeps its weights and arguments under other attributes."""
    if hasattr(getattr(lm, "model", None), "state_dict") and hasattr(lm, "tok_encode"):
        # Its weights may have changed since they were loaded.
        reading = {"max_length": lm.max_length, "tokens": cache.digest(lm.tok_encode(SAMPLE_TEXT))}
        return {"model": lm.model.name_or_path, "weights": _weights_digest(lm.model), **reading}
    if hasattr(lm, "base_url"):
        return model_identity(type(lm).__name__, {"model": getattr(lm, "model", None), "base_url": lm.base_url})
    if isinstance(getattr(lm, "model_args", None), dict):
        given = {name: value for name, value in lm.model_args.items() if name not in getattr(lm, "added_arguments", ())}
        return model_identity(type(lm).__name__, {**given, "pretrained": given.get("model")})
    return {"model": type(lm).__name__, "instance": vars(lm).setdefault("icl_selectors_id", uuid.uuid4().hex)}


def _weights_digest(model: Any) -> str:
    """Of a thousand values from every tensor."""
    tensors = [tensor.flatten() for tensor in model.state_dict().values() if not tensor.is_meta]
    return cache.digest([tensor[:: max(1, len(tensor) // 1000)].tolist() for tensor in tensors])
