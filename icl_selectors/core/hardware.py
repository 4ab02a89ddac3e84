"""Picks the device and the precision from the hardware."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from icl_selectors.core.precision import Precision
from icl_selectors.errors import SelectorError, brief


def pick_device(name: str = "auto") -> torch.device:
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    if name == "auto":
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SelectorError(f"Cannot use device={name} ({brief(error)}). Try device=auto or device=cpu.") from error


def pick_dtype(name: Precision, device: torch.device, *, overflows_float16: bool = False) -> torch.dtype:
    """Reduced precision only where the hardware has it: emulated bfloat16 is a hundred times slower than float32."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda" and not overflows_float16:
        return torch.float16
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def mixed_precision(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """For an encoder's forward pass: matrix products in `dtype`, while sums and norms stay in float32."""
    reduced = dtype != torch.float32
    with torch.autocast(device.type, dtype if reduced else torch.bfloat16, enabled=reduced), without_cudnn_attention():
        yield


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Torch prefers cuDNN's kernel on sm90 and sm100. It plans anew for each shape, and ours seldom repeat."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def has_flash_attention(device: torch.device) -> bool:
    """Whether torch has a flash kernel for this device. On CUDA it takes only 16-bit heads up to 256 wide."""
    if device.type != "cuda":
        return device.type == "cpu"
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device) >= (8, 0)


def free_memory() -> None:
    """Hand back the accelerator memory of everything that is no longer referenced."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()
