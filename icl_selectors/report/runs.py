"""Reads one of lm-eval's results files as runs: one for each task in it."""

import json
import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from icl_selectors.core.backends import stock_backend, without_speed
from icl_selectors.core.pairs import model_arguments
from icl_selectors.core.record import STOCK, VERSION_KEY, Record
from icl_selectors.core.secrets import without_secrets
from icl_selectors.errors import SelectorError
from icl_selectors.report.labels import ZERO_SHOT, with_options
from icl_selectors.report.notes import Note
from icl_selectors.report.samples import Doc, Samples, TextTable, read_samples

_STAMP = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.-]+)\.json$")
_MODEL_NAME_KEYS = ("peft", "delta", "pretrained", "model", "path", "engine")
_TASK_SETUP = (
    *("description", "doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix", "target_delimiter"),
    *("fewshot_delimiter", "fewshot_split", "generation_kwargs", "filter_list", "metric_list"),
)
_VERSIONS = {
    "lm-evaluation-harness": "lm_eval_version",
    "Transformers": "transformers_version",
    "icl-selectors": VERSION_KEY,
}
# Older saved shots do not say which options were given. These are off unless they were.
_OFF_BY_DEFAULT = ("pool", "pool_size", "fixed", "rerank", "balance", "rationales", "labels", "max_tokens")


@dataclass(frozen=True)
class Checkpoint:
    series: str  # the model's name, with * for the step
    step: int


@dataclass
class Run:
    """One model on one task with one way of choosing shots."""

    task: str
    model: str
    selector: str
    shots: int
    seeds: tuple[Any, ...]  # the few-shot seed first
    date: float
    docs: int
    all_docs: int  # before --limit
    scores: dict[str, float]  # by "metric,filter"
    stderrs: dict[str, float]
    higher_is_better: dict[str, bool | None]
    record: Record | None  # a plain run has none
    samples: Samples | None
    # Runs with one name and different settings are kept apart.
    model_settings: dict[str, Any]
    options: dict[str, Any]  # the selector's
    task_settings: dict[str, Any]
    method: str  # the selector without its options or label; for a replay, the one that first chose the shots
    changed_options: dict[str, Any]  # those that were given, unless they are known to change nothing
    replayed_from: str | None
    model_source: str  # its name or folder, whatever its label
    dtype: str | None
    versions: dict[str, str | None]  # by package
    prompt_tokens: int | None  # a study counts them, also for the runs that have no record
    task_label: str = ""
    checkpoint: Checkpoint | None = None

    @property
    def selected(self) -> bool:
        return self.record is not None and self.record.status == "selected"

    @property
    def limited(self) -> bool:
        return self.docs < self.all_docs

    @property
    def logged_docs(self) -> list[Doc]:
        """Under the first filter."""
        return next(iter(self.samples.by_filter.values())) if self.samples else []

    @property
    def is_multiple_choice(self) -> bool:
        return any(doc.choices for doc in self.logged_docs)

    @cached_property
    def empty_answers(self) -> int:
        return sum(doc.empty for doc in self.logged_docs)


@dataclass
class GroupRun:
    """lm-eval's aggregate over some runs of one results file."""

    name: str
    members: list[Run]
    scores: dict[str, float]
    stderrs: dict[str, float]


@dataclass
class Findings:
    runs: list[Run] = field(default_factory=list)
    groups: list[GroupRun] = field(default_factory=list)
    texts: TextTable = field(default_factory=TextTable)
    notes: list[str] = field(default_factory=list)


def is_results_file(path: Path) -> bool:
    return path.suffix == ".json" and (path.name.startswith("results") or _STAMP.search(path.name) is not None)


def read_results(path: Path, findings: Findings) -> list[Run]:
    """Adds the file's runs to `findings` and returns them. A damaged file becomes a note."""
    try:
        results = json.loads(path.read_text(encoding="utf-8-sig"))
        runs = {task: _run(results, task) for task in results["configs"]}
        groups = [
            GroupRun(name, [runs[task] for task in _leaves(results, name)], *_numbers(row))
            for name, row in results.get("groups", {}).items()
        ]
    except SelectorError as error:
        raise SelectorError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        findings.notes.append(
            Note("Left out, as no whole results of lm-eval: {files}.", files=f"{path} ({_cause(error)})")
        )
        return []
    for run in runs.values():
        run.samples = _samples_beside(path, run, findings)
    findings.runs += runs.values()
    findings.groups += groups
    return list(runs.values())


def _run(results: dict[str, Any], task: str) -> Run:
    config, task_config = results["config"], results["configs"][task]
    stored = results.get("fewshot_sampler", {}).get(task)
    record = Record.read(stored) if stored else None
    shots = results["n-shot"].get(task) or 0
    if record and (shots or record.status == "selected"):
        shots = record.shots_requested or shots  # n-shot is what the docs got, which trimming may lower
    seeds = [config.get(key) for key in ("fewshot_seed", "random_seed", "numpy_seed", "torch_seed")]
    settings, given, replayed_from = {}, {}, None
    if record and record.status == "selected":
        method, options, given = record.selector, record.options, record.given_options
        if first := getattr(record, "replayed", None):
            method, seeds[0], replayed_from = first["selector"], first["seed"], str(options["shots"])
            options, given = _first_options(first, {name: value for name, value in given.items() if name != "shots"})
        settings = without_speed(options) | {"encoder_revision": record.encoder_revision}
    elif not shots:
        method = ZERO_SHOT
    elif record and record.reason is None:  # one of lm-eval's own samplers was asked for
        method = record.selector
    else:
        first_n = (task_config.get("fewshot_config") or {}).get("sampler") == "first_n"
        method = "first_n" if first_n else STOCK
    idle = [*record.default_options, *record.controls_ignored] if record else []
    model, model_settings = _model(results)
    scores, stderrs = _numbers(results["results"][task])
    return Run(
        task=task,
        model=model,
        selector=with_options(method, given),
        shots=round(shots),
        seeds=tuple(seeds),
        date=float(results.get("date", 0)),
        docs=results["n-samples"][task]["effective"],
        all_docs=results["n-samples"][task]["original"],
        scores=scores,
        stderrs=stderrs,
        higher_is_better=results.get("higher_is_better", {}).get(task) or {},
        record=record,
        samples=None,
        model_settings=model_settings,
        options=settings,
        task_settings={key: _without_addresses(task_config.get(key)) for key in _TASK_SETUP},
        method=method,
        changed_options={name: value for name, value in without_speed(given).items() if name not in idle},
        replayed_from=replayed_from,
        model_source=model,
        prompt_tokens=results.get("prompt_tokens", {}).get(task),
        dtype=str(config.get("model_dtype") or model_settings.get("dtype") or "").removeprefix("torch.") or None,
        versions={package: results.get(key) for package, key in _VERSIONS.items() if results.get(key) != "N/A"},
    )


def _first_options(first: dict[str, Any], own: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """All options and the given ones, of the selector whose shots were replayed with the options `own`."""
    options = first["options"]
    switched_on = {
        name: value for name in _OFF_BY_DEFAULT if (value := options.get(name)) and (name, value) != ("labels", "true")
    }
    changes = {name: value for name, value in own.items() if options.get(name) != value}
    return options | changes, first.get("given_options", switched_on) | changes


def _model(results: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    config = results["config"]
    arguments = model_arguments(config.get("model_args"))
    # Not the file's "model_name": lm-eval makes up a new one for each run of a model that has none.
    name = next((str(arguments[key]) for key in _MODEL_NAME_KEYS if key in arguments), config["model"])
    return name, {key: str(value) for key, value in without_speed(without_secrets(arguments)).items()} | {
        "backend": stock_backend(config["model"]),
        "weights": (config.get("model_sha") or "")[:8] or None,
        "chat_template": (results.get("chat_template_sha") or "")[:8] or None,
        "multiturn": results.get("fewshot_as_multiturn") if results.get("chat_template_sha") else None,
        "system_instruction": (results.get("system_instruction_sha") or "")[:8] or None,
    }


def _without_addresses(value: Any) -> str:
    """lm-eval writes some functions as their repr, which holds an address that differs in each process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(value, sort_keys=True))


def _numbers(row: dict[str, Any]) -> tuple[dict[str, float], dict[str, float]]:
    """A results row's scores and their standard errors, both by "metric,filter"."""
    numbers = {
        key: float(value)
        for key, value in row.items()
        if "," in key and isinstance(value, int | float) and math.isfinite(value)
    }
    scores = {key: value for key, value in numbers.items() if "_stderr," not in key and not key.startswith("bypass,")}
    return scores, {key.replace("_stderr,", ","): value for key, value in numbers.items() if "_stderr," in key}


def _leaves(results: dict[str, Any], name: str) -> list[str]:
    if name in results["configs"]:
        return [name]
    return sorted({leaf for child in results["group_subtasks"][name] for leaf in _leaves(results, child)})


def _samples_beside(results_path: Path, run: Run, findings: Findings) -> Samples | None:
    stamp = _STAMP.search(results_path.name)
    path = results_path.parent / f"samples_{run.task}_{stamp[1]}.jsonl" if stamp else None
    if path is None or not path.is_file():
        return None
    try:
        samples = read_samples(path, findings.texts)
        counts = {len(docs) for docs in samples.by_filter.values()}
        if counts != {run.docs}:
            raise ValueError(f"it holds {min(counts, default=0)} of {run.docs} docs")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        findings.notes.append(Note("Left out, as damaged: {files}.", files=f"{path} ({_cause(error)})"))
        return None
    return samples


def _cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
