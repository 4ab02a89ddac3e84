"""Linear layers in the form that suits the CPU, and the last of them, the head, which gives log-probabilities."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from icl_selectors.inference.network import on_device
from icl_selectors.inference.requests import Score

VOCABULARY_SLICE = 1024  # words whose weights fit the cache of one core
FEW_ROWS = 40  # as in a step of generation, where reading the weights takes longer than multiplying

Reading = tuple[np.ndarray, np.ndarray]  # each target's log-probability, and whether it is the likeliest token


@cache
def _amd_instructions() -> str | None:
    """The vector instructions of an AMD CPU. None on any other."""
    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks it
    is_amd = torch.backends.mkldnn.is_available() and "AMD" in capabilities.get("cpu_name", "")
    return torch.backends.cpu.get_cpu_capability() if is_amd else None


def prefers_onednn(weight: Tensor, rows: int) -> bool:
    """Torch gives float32 products to MKL. On AMD's CPUs, oneDNN is faster with AVX-512, and else on a few rows."""
    if weight.device.type != "cpu" or weight.dtype != torch.float32 or not rows:
        return False
    if _amd_instructions() == "AVX512":
        return weight.is_contiguous() or weight.T.is_contiguous()  # oneDNN has only a very slow kernel for a slice
    return _amd_instructions() == "AVX2" and weight.is_contiguous() and rows <= FEW_ROWS


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, for inference only."""
    if not prefers_onednn(weight, rows.shape[:-1].numel()):
        return torch.nn.functional.linear(rows, weight, bias)
    if _amd_instructions() == "AVX512":
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    # oneDNN first copies its second matrix into blocks, so that should be the small one.
    transposed = torch.ops.mkldnn._linear_pointwise(weight, rows.reshape(-1, rows.shape[-1]), None, "none", [], "")
    product = transposed.T.contiguous().view(*rows.shape[:-1], -1)
    return product if bias is None else product.add_(bias)


class OneDnnProducts(TorchFunctionMode):
    """While it is active, a model's own linear layers go through `linear`. The model is not changed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _is_plain_product(*args[:2]):
            return linear(*args)
        return func(*args, **kwargs or {})


def _is_plain_product(rows: Tensor, weight: Tensor) -> bool:
    """Quantised weights are subclasses of tensors, with products of their own."""
    return type(weight) in (Tensor, torch.nn.Parameter) and weight.ndim == 2 and rows.dtype == weight.dtype


def read_by_rows(
    outputs: Tensor,
    rows: np.ndarray,
    targets: np.ndarray,
    max_rows: int,
    softmax_dtype: torch.dtype | None,
    to_logits: Callable[[Tensor], Tensor] = lambda logits: logits,
) -> Reading:
    """`rows` says which row of `outputs` predicts each target."""
    log_probabilities, best = np.empty(len(rows)), np.empty(len(rows), dtype=np.int64)
    start = 0
    for part in outputs.tensor_split(-(-len(outputs) // max_rows)):
        here = np.flatnonzero((start <= rows) & (rows < start + len(part)))
        row, target = on_device(np.stack((rows[here] - start, targets[here])), outputs.device)
        distributions = to_logits(part).log_softmax(dim=-1, dtype=softmax_dtype)
        log_probabilities[here] = distributions[row, target].cpu().double().numpy()
        best[here] = distributions.argmax(dim=-1)[row].cpu().numpy()
        del distributions  # before the next part's logits are made
        start += len(part)
    return log_probabilities, best == targets


def read_by_words(outputs: Tensor, rows: np.ndarray, targets: np.ndarray, head: Tensor) -> Reading:
    """The same for many rows on a CPU: the head is read once, and a slice's logits are summed while in the cache."""
    size = VOCABULARY_SLICE * torch.get_num_threads()
    slices, places = np.divmod(targets, size)
    chosen, leads_its_slice = np.empty(len(rows)), np.empty(len(rows), dtype=bool)
    tops, totals = [], []
    for number, words in enumerate(head.split(size)):
        logits, here = linear(outputs, words), np.flatnonzero(slices == number)
        chosen[here] = logits.numpy()[rows[here], places[here]]
        leads_its_slice[here] = logits.numpy()[rows[here]].argmax(axis=1) == places[here]
        tops.append(logits.amax(dim=1))
        totals.append(logits.sub_(tops[-1][:, None]).exp_().sum(dim=1).double().log_() + tops[-1])
    total, best_slice = torch.stack(totals).logsumexp(dim=0).numpy(), torch.stack(tops).argmax(dim=0).numpy()
    return chosen - total[rows], leads_its_slice & (best_slice[rows] == slices)


def added_up(reading: Reading, continuations: Sequence[Sequence[int]]) -> list[Score]:
    """The reading is of the continuations' tokens, one after another."""
    firsts = np.cumsum([0, *map(len, continuations[:-1])])
    totals = np.add.reduceat(reading[0], firsts).tolist()
    greedy = np.logical_and.reduceat(reading[1], firsts).tolist()
    return list(zip(totals, greedy, strict=True))
