"""Has a model with 16-bit weights compute in float32, without doubling the memory of a large one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from icl_selectors import hardware
from icl_selectors.inference.linear import linear

EXTRA_BYTES = 1 << 30  # the most memory that goes to float32 copies, which is enough for 500M parameters
SLICE = 1 << 20  # weights that are widened at a time: as float32, they still fit the CPU's cache


def is_slow_on_this_cpu(model: Any) -> bool:
    """Whether the model is on a CPU, in a 16-bit type that the CPU only emulates."""
    if not isinstance(model, nn.Module) or getattr(model.config, "quantization_config", None):
        return False
    emulated = {torch.float16, torch.bfloat16} - {hardware.pick_dtype("auto", torch.device("cpu"))}
    return model.dtype in emulated and all(weight.device.type == "cpu" for weight in model.parameters())


def compute_in_float32(model: nn.Module) -> None:
    """The smallest weights become float32 for good. Those beyond `EXTRA_BYTES` are widened each time they are used."""
    spare = EXTRA_BYTES
    for tensor in sorted([*model.parameters(), *model.buffers()], key=Tensor.numel):
        if _is_narrow(tensor) and tensor.nbytes <= spare:
            spare -= tensor.nbytes
            tensor.data = tensor.data.float()
    for module in model.modules():
        if any(map(_is_narrow, module.parameters(recurse=False))):
            module.forward = partial(_FORWARDS.get(type(module), _with_wide_weights), module, module.forward)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _linear_in_slices(layer: nn.Linear, _forward: Callable[..., Tensor], rows: Tensor) -> Tensor:
    rows, slices = rows.float(), layer.weight.split(max(1, SLICE // layer.in_features))
    product = torch.cat([linear(rows, weights.float()) for weights in slices], dim=-1)
    return product if layer.bias is None else product + layer.bias


def _widened_lookup(_table: nn.Embedding, forward: Callable[..., Tensor], tokens: Tensor) -> Tensor:
    return forward(tokens).float()


def _with_wide_weights(module: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For any other module, such as a layer's experts. The copies last for one call."""
    narrow = [(weight, weight.data) for weight in module.parameters(recurse=False)]
    try:
        for weight, values in narrow:
            weight.data = values.float()
        return forward(*args, **kwargs)
    finally:
        for weight, values in narrow:
            weight.data = values


_FORWARDS: dict[type, Callable[..., Any]] = {nn.Linear: _linear_in_slices, nn.Embedding: _widened_lookup}
