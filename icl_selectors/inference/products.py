"""Linear layers through whichever matrix library suits the CPU."""

import functools

import torch
from torch import Tensor


@functools.cache
def _is_amd_with_avx512() -> bool:
    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks it
    wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and "AMD" in capabilities.get("cpu_name", "")


def prefers_onednn(weight: Tensor) -> bool:
    """Torch gives float32 products to MKL, which is half as fast as oneDNN on AMD's CPUs with AVX-512."""
    dense = weight.is_contiguous() or weight.T.is_contiguous()  # oneDNN has only a very slow kernel for a slice
    return dense and weight.device.type == "cpu" and weight.dtype == torch.float32 and _is_amd_with_avx512()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, for inference only."""
    if prefers_onednn(weight) and len(rows):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return torch.nn.functional.linear(rows, weight, bias)
