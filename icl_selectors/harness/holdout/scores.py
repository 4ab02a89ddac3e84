"""A finished cell's score on each doc, by its tasks' own metric."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icl_selectors.errors import SelectorError
from icl_selectors.harness.protocols import Task

Aggregation = Callable[[list[Any]], float]


@dataclass
class CellScores:
    metric: str  # with its filter, where it has one
    sign: int  # -1 where lower is better
    scores: np.ndarray  # times their sign, task by task
    is_mean: bool  # otherwise the scores are the docs' shares in a metric of all of them
    prompt_tokens: int


def read_scores(folder: Path, tasks: Mapping[str, Task], wanted: Sequence[str]) -> CellScores:
    """Each task is scored by the first metric and the first filter in `wanted` that it has, or else by its first."""
    (path,) = folder.glob("results_*.json")
    results, stamp, scores = json.loads(path.read_bytes()), path.stem.removeprefix("results_"), []
    for name in sorted(results["configs"]):
        with (folder / f"samples_{name}_{stamp}.jsonl").open(encoding="utf-8") as lines:
            samples = sorted(map(json.loads, lines), key=lambda sample: sample["doc_id"])
        task, logged = tasks[name], samples[0]["metrics"]
        metric = _first(wanted, [one for one in task.aggregation() if one in logged] or logged)
        used = _first(wanted, [sample["filter"] for sample in samples])
        if not all(metric in sample for sample in samples):
            raise SelectorError(f"{name} does not give every doc its {metric}. Name another metric with --metrics.")
        items, aggregate = (
            [sample[metric] for sample in samples if sample["filter"] == used],
            _aggregation(task, metric),
        )
        is_mean, sign = _is_mean(aggregate), -1 if task.higher_is_better().get(metric) is False else 1
        scores.append(sign * (np.array(items, float) if is_mean else shares(aggregate, items)))
        if not np.isfinite(scores[-1]).all():
            raise SelectorError(f"{name} has no finite {metric}. Name another metric with --metrics.")
    title = metric if used == "none" else f"{metric} ({used})"
    return CellScores(title, sign, np.concatenate(scores), is_mean, sum(results.get("prompt_tokens", {}).values()))


def shares(aggregate: Aggregation, items: list[Any]) -> np.ndarray:
    """For corpus BLEU, F1 and the like: the jackknife's pseudo-values, moved so that their mean is the metric."""
    if len(items) == 1:
        return np.array([aggregate(items)], float)
    without = np.array([aggregate(items[:place] + items[place + 1 :]) for place in range(len(items))], float)
    return aggregate(items) + (len(items) - 1) * (without.mean() - without)


def _first(wanted: Sequence[str], offered: Sequence[str]) -> str:
    return next((name for name in wanted if name in offered), offered[0])


def _aggregation(task: Task, metric: str) -> Aggregation:
    return task.aggregation().get(metric) or np.mean  # as in lm-eval


def _is_mean(aggregate: Aggregation) -> bool:
    with suppress(Exception):  # one that takes pairs can fail in any way
        return bool(np.isclose(aggregate([0.0, 0.25, 1.0, 1.0]), 0.5625))
    return False
