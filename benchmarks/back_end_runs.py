"""Loads a back end and times it on requests."""

import logging
from collections.abc import Callable
from typing import Any

import torch
import transformers
from built_models import SHAPES, SMALL_TOKENIZER, build
from common import Run, timed
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

BATCH_SIZES = (1, 4, 8, 16, 32, 64)

Docs = list[list[Instance]]


def load(
    back_end: type[HFLM], model: str, device: str, dtype: str, changes: dict[str, Any] | None = None, **arguments: Any
) -> HFLM:
    """`model` is a name on the Hub, or one of `SHAPES`, with any `changes` to it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    if model in SHAPES:
        return back_end(build(model, device, dtype, **changes or {}), **{"tokenizer": SMALL_TOKENIZER} | arguments)
    return back_end(model, device=device, dtype=dtype, **arguments)


def answer(lm: HFLM, docs: Docs) -> Run:
    """What happens once for a model is off the clock: paging the weights in, and `hf-icl`'s probe."""
    requests = [request for doc in docs for request in doc]
    run = getattr(lm, requests[0].request_type)
    is_scored, longest = run == lm.loglikelihood, max((doc[0].args[0] for doc in docs), key=len)
    prompt = longest if hasattr(lm, "_way_for") else "Warm up"  # the probe is repeated once a prompt crosses a window
    run([Instance(requests[0].request_type, {}, (prompt, " up" if is_scored else {"max_gen_toks": 2}), 0)], True)
    if lm.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return timed(lambda: run(requests, disable_tqdm=True), str(lm.device))


def best_stock_run(run: Callable[[int, Docs], Run], docs: Docs, trial_docs: int) -> tuple[int, Run]:
    """Try larger batches on the first docs until they are clearly slower, and run all the docs at the best size."""
    trial = docs[:trial_docs]
    runs: dict[int, Run] = {}
    for size in BATCH_SIZES:
        if size > sum(map(len, trial)):
            break
        try:
            runs[size] = run(size, trial)
        except torch.OutOfMemoryError:
            if not runs:
                raise
            break
        if runs[size].seconds > 1.05 * min(each.seconds for each in runs.values()):
            break
    best = min(runs, key=lambda size: runs[size].seconds)
    return best, runs[best] if len(trial) == len(docs) else run(best, docs)


def comparison(batch_size: int, stock: Run, fast: Run) -> list[str]:
    return [
        f"{stock.seconds:.1f} s ({batch_size})",
        f"{fast.seconds:.1f} s",
        f"{stock.seconds / fast.seconds:.1f}x",
        f"{stock.peak_bytes / 1e9:.2f} / {fast.peak_bytes / 1e9:.2f} GB",
    ]


COMPARISON = "`hf` (best batch size)", "`hf-icl`", "Ratio", "Peak memory, `hf` / `hf-icl`"
