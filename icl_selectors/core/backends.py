"""Which names and arguments of a back end change its speed, and none of its scores."""

from collections.abc import Mapping
from typing import Any

from icl_selectors.core.precision import precision_name

HF_NAMES = ("hf", "hf-auto", "huggingface", "hf-icl")
_STOCK_NAMES = dict.fromkeys(HF_NAMES, "hf") | {"vllm-icl": "vllm", "VLLMICL": "VLLM"}  # an object goes by its class
_FAST_NAMES = {"hf": "hf-icl", "vllm": "vllm-icl"}
_SPEED_ARGUMENTS = {
    *("device", "batch_size", "max_batch_size", "parallelize", "num_concurrent", "max_retries", "timeout"),
    *("gpu_memory_utilization", "tensor_parallel_size", "data_parallel_size", "enforce_eager", "max_num_seqs"),
    *("kv_cache_memory_bytes", "max_num_batched_tokens", "cache_dir", "trust_remote_code"),
}


def stock_backend(name: str) -> str:
    """The back end of lm-eval's whose scores this one gives."""
    return _STOCK_NAMES.get(name, name)


def fast_backend(name: str) -> str:
    """The quickest back end that gives this one's scores."""
    return _FAST_NAMES.get(stock_backend(name), name)


def is_our_backend(model: object) -> bool:
    """`model` is a back end's name, or a loaded model."""
    return model in _FAST_NAMES.values() if isinstance(model, str) else type(model).__name__ in ("HFICL", "VLLMICL")


def without_speed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that can change a score, with one spelling of `dtype`."""
    kept = {name: value for name, value in arguments.items() if name not in _SPEED_ARGUMENTS}
    if (dtype := precision_name(kept.pop("dtype", "auto"))) != "auto":
        kept["dtype"] = dtype
    return kept
