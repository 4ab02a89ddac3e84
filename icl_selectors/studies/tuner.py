"""`tune`: its candidates, and their races on held-out rows. Each round has a folder of its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import first

from icl_selectors.errors import SelectorError, log, unknown
from icl_selectors.harness.protocols import Task
from icl_selectors.report.labels import ZERO_SHOT, with_options
from icl_selectors.results.reader import read_folder
from icl_selectors.results.record import STOCK, STOCK_SAMPLERS
from icl_selectors.results.study_state import CELLS_FOLDER, Cell, StudyState
from icl_selectors.studies.grid import Column
from icl_selectors.studies.held_out import Drawn, HeldOutDocs, Holdout, Part, Pools, RowId
from icl_selectors.studies.loading import TaskLoader
from icl_selectors.studies.race import Entrant, RaceToChoose
from icl_selectors.studies.runner import RunGrid, run_rounds
from icl_selectors.studies.spec import POOL_OPTIONS, SamplerSpec, TuningStudy
from icl_selectors.text import counted

USUAL_SHOTS = 4  # for a task that names no count
ROUNDS_FOLDER = "rounds"
_OF_THE_ROWS = (*POOL_OPTIONS, "rationales", "writer", "thinking")  # a selector and its baseline have these in common

Aggregation = Callable[[list[Any]], float]


class Candidate(Entrant):
    """A selector with a number of shots."""

    def __init__(self, sampler: SamplerSpec, shots: int) -> None:
        has, given, selects = sampler.option_names(), sampler.options, _selects(sampler)
        learns = not {"scorer", "checkpoint"}.isdisjoint(has) and not given.get("checkpoint")
        encodes = "encoder" in has or bool(given.get("rerank"))
        # Training or asking an LM costs most. Then come the shots, then an encoder, then selecting at all.
        super().__init__(1 + shots, (learns or bool(given.get("rationales")), shots, encodes, selects), selects)
        self.sampler, self.shots, self.title = sampler, shots, sampler.title if shots else ZERO_SHOT
        self.tokens, self.prompts = 0, 0  # of all its cells
        self.error: str | None = None

    def describe(self) -> str:
        return f"{self.title} with {counted(self.shots, 'shot')}" if self.shots else self.title


def candidates_for(study: TuningStudy, samplers: Sequence[SamplerSpec], drawn: Drawn, part: Part) -> list[Candidate]:
    """Zero shots are always among them, and so is each selector's baseline."""
    pools = [drawn.pools[task] for task in part.tasks]
    samplers = [sampler for sampler in samplers if not {drawn.holdout.suite, part.name} & set(sampler.skip)]
    if "samplers" not in study.model_fields_set and not all(one.has_labels for one in pools):
        samplers = [one for one in samplers if not one.options.get("balance")]
    baselines = {one.title: _baseline(one, samplers, study, pools) for one in samplers if _selects(one)}
    added = list(baselines.values())
    if all(one.task.fewshot_cfg.sampler == "first_n" for one in pools):  # so the task's own shots are not random
        own_pool = [one for one in added if not (one.options.get("pool") or any(each.preset for each in pools))]
        added += [_with_rows_of(one, "first_n", study) for one in own_pool]
    usual = max(one.task.get_config("num_fewshot") or USUAL_SHOTS for one in pools)
    found = {(ZERO_SHOT, 0): Candidate(SamplerSpec(name=STOCK), 0)}
    for sampler, shots in product([*added, *samplers], study.num_fewshot or (math.ceil(usual / 2), usual, 2 * usual)):
        if not study.num_fewshot:
            shots = min(shots, pool_rows(drawn, part, sampler, drawn.evaluation_rows))
        if shots:
            found[sampler.title, shots] = Candidate(sampler, shots)
    for (title, shots), candidate in found.items():
        candidate.baseline = found.get((baselines[title].title, shots)) if title in baselines else None
    return list(found.values())


def _selects(sampler: SamplerSpec) -> bool:
    return sampler.name not in ("random", *STOCK_SAMPLERS) or not sampler.options.keys() <= {*_OF_THE_ROWS, "query"}


def _baseline(
    selector: SamplerSpec, listed: Sequence[SamplerSpec], study: TuningStudy, pools: Sequence[Pools]
) -> SamplerSpec:
    """Random shots from the selector's rows: the user's own such sampler, or lm-eval's where that has these rows."""
    drawn = _with_rows_of(selector, "random", study)
    is_plain = not drawn.options and not any(one.preset for one in pools)
    for one in listed:
        is_random = one.name == "random" or (one.name == STOCK and (is_plain or one.options))
        if is_random and not _selects(one) and _with_rows_of(one, "random", study).options == drawn.options:
            return one
    return SamplerSpec(name=STOCK) if is_plain else drawn


def _with_rows_of(sampler: SamplerSpec, name: str, study: TuningStudy) -> SamplerSpec:
    """Its label has only the options that are not the whole study's, as the other candidates' have."""
    options = {key: value for key, value in sampler.options.items() if key in _OF_THE_ROWS}
    own = {key: value for key, value in options.items() if study.options.get(key) != value}
    return SamplerSpec(name=name, options=options, label=with_options(name, own))


def pool_rows(drawn: Drawn, part: Part, sampler: SamplerSpec, barred: set[RowId]) -> int:
    """How many rows it has to choose from, in the task that has most."""
    sizes = []
    for pools in map(drawn.pools.__getitem__, part.tasks):
        is_stock = sampler.name in STOCK_SAMPLERS and not sampler.options
        name = None if is_stock else sampler.options.get("pool") or pools.preset.get("pool")
        sizes.append(sum(pools.size(source, barred) for source in pools.sources.get(str(name) if name else None, ())))
    return max(sizes)


class CellScores:
    """Each task is scored by the first metric and the first filter in `wanted` that it has, or else by its first."""

    def __init__(self, folder: Path, tasks: Mapping[str, Task], wanted: Sequence[str]) -> None:
        results, scores = read_folder(folder).tasks, []
        for name in sorted(results):
            task, by_filter = tasks[name], results[name].by_filter(lambda sample: sample.metrics)
            docs = by_filter[used := first((one for one in wanted if one in by_filter), first(by_filter))]
            metric = first(one for one in (*wanted, *task.aggregation(), *docs[0]) if one in docs[0])
            if not all(metric in doc for doc in docs):
                raise SelectorError(f"{name} does not give every doc its {metric}. Name another metric with --metrics.")
            items, aggregate = [doc[metric] for doc in docs], task.aggregation().get(metric) or np.mean  # as in lm-eval
            self.is_mean = _is_mean(aggregate)  # otherwise the scores are the docs' shares in a metric of all of them
            self.sign = -1 if task.higher_is_better().get(metric) is False else 1
            scores.append(self.sign * (np.array(items, float) if self.is_mean else jackknife_scores(aggregate, items)))
            if not np.isfinite(scores[-1]).all():
                raise SelectorError(f"{name} has no finite {metric}. Name another metric with --metrics.")
        self.metric = metric if used == "none" else f"{metric} ({used})"
        self.scores = np.concatenate(scores)  # times their sign, task by task
        self.prompt_tokens = sum(one.prompt_tokens or 0 for one in results.values())


def jackknife_scores(aggregate: Aggregation, items: list[Any]) -> np.ndarray:
    """For corpus BLEU, F1 and the like: the jackknife's pseudo-values, moved so that their mean is the metric."""
    if len(items) == 1:
        return np.array([aggregate(items)], float)
    without = np.array([aggregate(items[:place] + items[place + 1 :]) for place in range(len(items))], float)
    return aggregate(items) + (len(items) - 1) * (without.mean() - without)


def _is_mean(aggregate: Aggregation) -> bool:
    with suppress(Exception):  # one that takes pairs can fail in any way
        return bool(np.isclose(aggregate([0.0, 0.25, 1.0, 1.0]), 0.5625))
    return False


class Contest:
    """One model's race on one part of a suite: the cells of its next round, and what they came to."""

    def __init__(
        self, study: TuningStudy, samplers: Sequence[SamplerSpec], label: str, drawn: Drawn, part: int
    ) -> None:
        self.study, self.label, self.drawn, self.part, self._number = study, label, drawn, drawn.parts[part], part
        self.candidates = candidates_for(study, samplers, drawn, self.part)
        self.race = RaceToChoose(self.candidates, len(self.part.rows))
        self.scoring: CellScores | None = None  # of any cell, since all have one metric
        self.rows_scored = 0

    def next_columns(self) -> list[Column]:
        """For each candidate, one for each seed. Each round has new docs, so none is paid for twice."""
        candidates, places = self.race.next_round()
        docs = HeldOutDocs(self.drawn.holdout, self._number, places, self.part.digest())
        return [
            Column(self.part.name, one.sampler, one.shots, seed, (self.label,), held_out=docs)
            for one in candidates
            for seed in self._seeds(one)
        ]

    def describe_round(self) -> str:
        candidates, docs = self.race.next_round()
        rows = f"held-out rows {docs.start + 1} to {docs.stop} of {len(self.part.rows)}"
        return f"{self.label} on {self.part.name}, {counted(len(candidates), 'candidate')}, {rows}"

    def end_round(self, cells: Sequence[Cell], folder: Path) -> None:
        (candidates, places), waiting, scores = self.race.next_round(), iter(cells), {}
        for candidate in candidates:
            own = [next(waiting) for _ in self._seeds(candidate)]
            if failed := [cell for cell in own if cell.status != "done"]:
                candidate.error = str(failed[0].error)
                continue
            tasks, metrics = self.drawn.loaded["tasks"], self.study.metrics
            read = [CellScores(folder / CELLS_FOLDER / cell.folder, tasks, metrics) for cell in own]
            scores[candidate], self.scoring = np.stack([one.scores for one in read]), read[0]
            candidate.tokens += sum(one.prompt_tokens for one in read)
            candidate.prompts += scores[candidate].size
        self.rows_scored = places.stop
        self.race.end_round(scores)

    def _seeds(self, candidate: Candidate) -> list[int]:
        return self.study.seeds if candidate.shots else self.study.seeds[:1]


class Tuner:
    """Construction checks the study and holds the rows out. It loads no model."""

    def __init__(self, study: TuningStudy, loader: TaskLoader) -> None:
        self.study, self.loader, self.grid = study, loader, loader.grid
        samplers = _fit_for_tuning(study.completed_samplers())
        # A limit is set to keep a study short.
        rows = study.holdout or (int(study.limit) if study.limit and study.limit >= 2 else None)
        pools, queries = (_values(samplers, option) for option in ("pool", "query"))
        self.contests: list[Contest] = []
        for suite in study.tasks:
            holdout = Holdout(suite, rows, study.seeds[0], pools, queries[0] if queries else None)
            for label in self.grid.models:
                drawn = self.loader.drawn(holdout, label)
                self.contests += [Contest(study, samplers, label, drawn, part) for part in range(len(drawn.parts))]
        self._check_metrics()
        if idle := [key for key in ("baseline", "average", "published", "stop_early") if getattr(study, key)]:
            log.warning(f"The study's {' and '.join(idle)} {'have' if idle[1:] else 'has'} no effect on tuning.")

    def _check_metrics(self) -> None:
        tasks = [task for contest in self.contests for task in contest.drawn.loaded["tasks"].values()]
        known = {"all", *(metric for task in tasks for metric in task.aggregation())}
        known |= {one["name"] for task in tasks for one in task.get_config("filter_list") or ()}
        if self.study.metrics and known.isdisjoint(self.study.metrics):
            raise unknown("metric", self.study.metrics[0], known - {"all"})

    def run(self, folder: Path, run: RunGrid) -> bool:
        """Whether the races came to their end."""

        def place(number: int) -> tuple[StudyState, Path]:
            heading = StudyState(title=f"Round {number} of tuning, on held-out rows. These are not test scores.")
            return heading, folder / ROUNDS_FOLDER / str(number)

        return run_rounds(self.contests, self.grid, run, place)


def _fit_for_tuning(samplers: Sequence[SamplerSpec]) -> list[SamplerSpec]:
    """A checkpoint, saved shots or another task's training may have seen the held-out rows."""
    kept = []
    for sampler in samplers:
        if sampler.trained_on or sampler.options.get("checkpoint") or sampler.name == "replay":
            log.warning(f"{sampler.title} is left out: it was made before any row was held out, and may know them.")
        else:
            kept.append(sampler)
    if not kept:
        raise SelectorError("No selector is left to tune.")
    return kept


def _values(samplers: Sequence[SamplerSpec], option: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(sampler.options[option]) for sampler in samplers if sampler.options.get(option)))
