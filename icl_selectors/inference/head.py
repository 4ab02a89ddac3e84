"""From a network's outputs to the log-probabilities of given tokens."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from icl_selectors.inference.products import linear
from icl_selectors.inference.transfer import on_device

VOCABULARY_SLICE = 1024  # words whose weights fit the cache of one core

Reading = tuple[np.ndarray, np.ndarray]  # each target's log-probability, and whether it is the likeliest token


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
