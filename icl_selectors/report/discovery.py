"""Finds the runs under some folders, and names their models, selectors and tasks.

Runs share a task's name, and so may be paired, only if they agree in all that can change the scores shown.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from more_itertools import always_iterable, map_reduce

from icl_selectors.errors import SelectorError
from icl_selectors.report.labels import Note, tell_apart, without_controls, without_weights
from icl_selectors.report.runs import Checkpoint, Run, chosen_keys, same_shots
from icl_selectors.results import reader
from icl_selectors.results.record import STOCK
from icl_selectors.results.study_state import CELLS_FOLDER, STATE_FILE, StudyState, read_state
from icl_selectors.settings.models import without_speed

# As in checkpoint-500, global_step500, iter_0000500 and step10k, or a last folder or a revision that is only a number.
_STEP = re.compile(
    r"(?:(?<![a-z])(?:steps?|checkpoint|ckpt|iter(?:ation)?)[-_= /]?|(?:[/@]|revision=)(?=\d+/?(?:$|[,)])))"
    r"(\d{1,9})(k?)(?![a-z\d])",
    re.IGNORECASE,
)
_TOKENS = re.compile(r"[-_]tokens[\d.]+[BT]")  # OLMo's revisions count them beside the step
_DAMAGED = "Left out, as damaged or not lm-eval's: {files}."

Setup = dict[str, str]  # by the name that a note gives it. What is unknown or plays no part is left out.

# Keys of a task's config.
_TEMPLATE = ("doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix", "target_delimiter")
_ASKING = ("description", "use_prompt", "doc_to_image", "doc_to_audio", "output_type", "generation_kwargs", "repeats")
_DATA = ("dataset_path", "dataset_name", "test_split", "validation_split", "process_docs")


@dataclass
class Findings:
    runs: list[Run] = field(default_factory=list)
    groups: list[tuple[reader.GroupResults, list[Run]]] = field(default_factory=list)  # each with the runs of its tasks
    problems: list[str] = field(default_factory=list)  # notes on what is missing or was kept apart


def find_runs(paths: Sequence[Path], metrics: Sequence[str] = ()) -> tuple[Findings, list[StudyState]]:
    """`metrics` are those that will be shown, if not the study's or each task's first."""
    files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise SelectorError(f"{path} does not exist")
        files.update(file.resolve() for file in (path.rglob("*.json") if path.is_dir() else [path]))
    study_folders = sorted(
        file.parent for file in files if file.name == STATE_FILE and (file.parent / CELLS_FOLDER).is_dir()
    )
    findings = Findings()
    states = [_read_study(folder, findings) for folder in study_folders]
    for file in sorted(files):
        # A study's folder also keeps cells from earlier settings, which only its state can tell from current ones.
        in_a_study = any(file.is_relative_to(folder / CELLS_FOLDER) for folder in study_folders)
        if not in_a_study and reader.is_results_file(file):
            _read_runs(file, findings)
    if not any(run.scores for run in findings.runs):
        where = ", ".join(map(str, paths))
        hint = "Run lm_eval with --output_path and --log_samples, or run icl-select compare."
        raise SelectorError(f"No lm-eval scores under {where}. {' '.join(findings.problems[:3]) or hint}")
    _name_models_and_selectors(findings.runs)
    _mark_checkpoints(findings.runs)
    _name_tasks(findings.runs, metrics or [name for state in states for name in state.metrics], findings.problems)
    return findings, states


def newest_runs(runs: list[Run], notes: list[str]) -> list[Run]:
    """Keeps one run of each cell. Choosing the best would flatter it, and repeats are not new evidence."""
    repeats = map_reduce(runs, lambda run: (run.task_label, run.model, run.selector, run.shots, run.seeds))
    for (task, model, selector, *_), same in repeats.items():
        if len(same) > 1:
            text = "{models} with {selectors} ran {times} times on {tasks}. The newest run with samples is preferred."
            notes.append(Note(text, models=model, selectors=selector, tasks=task, times=len(same)))
    return [max(same, key=lambda run: (bool(run.samples), run.date)) for same in repeats.values()]


def _read_runs(path: Path, findings: Findings) -> list[Run]:
    """Adds the runs of one results file to `findings`, and returns them. A damaged file becomes a note."""
    try:
        results = reader.read_results(path)
        with reader.reading(path):
            runs = {name: Run(results, task) for name, task in results.tasks.items()}
    except reader.DamagedError as error:
        findings.problems.append(Note(_DAMAGED, files=error.summary))
        return []
    for run in (run for run in runs.values() if run.task_results.samples_path):
        try:
            run.read_samples()
        except reader.DamagedError as error:
            findings.problems.append(Note(_DAMAGED, files=error.summary))
    findings.runs += runs.values()
    findings.groups += [(group, [runs[task] for task in group.tasks]) for group in results.groups]
    return list(runs.values())


def _read_study(folder: Path, findings: Findings) -> StudyState:
    state = read_state(folder)
    for cell in state.cells:
        if cell.status == "failed":
            findings.problems.append(Note("Failed: {cells}: {error}", cells=cell.describe(), error=cell.error))
        elif cell.status == "done":
            files = reader.results_files(folder / CELLS_FOLDER / cell.folder)
            if not files:
                findings.problems.append(Note(f"Missing from {CELLS_FOLDER}/: {{cells}}.", cells=cell.describe()))
            for run in (run for file in files for run in _read_runs(file, findings)):
                run.model, run.looks = cell.model, state.looks
                run.study_model = run.model_source, run.model_settings["revision"]
                as_asked = run.shots and run.record and run.record.reason is None
                # A task's YAML may name a selector of its own, and a replay with no label has its first name.
                is_named_by_task = cell.sampler == STOCK != run.method
                if as_asked and not is_named_by_task and cell.sampler.partition("(")[0] != "replay":
                    run.selector = cell.sampler
                    run.options.pop("checkpoint", None)  # with trained_on, each seed has its own
    return state


def _name_models_and_selectors(runs: list[Run]) -> None:
    # Older releases record no weights and no dtype, and none has the weights offline. That is not another model.
    for same_model in map_reduce(runs, lambda run: (run.model, run.model_settings["revision"])).values():
        by_default = [run for run in same_model if "dtype" not in without_speed(run.model_args)]
        for key, same in (("weights", same_model), ("dtype", by_default)):
            if len(known := {run.model_settings[key] for run in same} - {None}) == 1:
                for run in same:
                    (run.model_settings[key],) = known
    for run, label in zip(runs, tell_apart([(run.model, run.model_settings) for run in runs]), strict=True):
        run.model = label
    # A selector's resolved options may rightly differ from task to task.
    for same_task in map_reduce(runs, lambda run: run.task).values():
        _name_replays(same_task)
        labels = tell_apart([(run.selector, run.options) for run in same_task])
        for run, label in zip(same_task, labels, strict=True):
            fallback = run.record and run.record.fallback
            named = f"{label} (as {fallback})" if fallback else label
            run.selector = without_controls(named, list(run.record.controls_ignored) if run.record else [])


def _name_replays(same_task: Sequence[Run]) -> None:
    """Gives each replay the name and settings of an earlier run with its shots, or keeps it apart from one without."""
    named = [run for run in same_task if run.selected and not run.replayed_from]
    for replay in sorted((run for run in same_task if run.replayed_from), key=lambda run: run.date):
        budget = replay.options.get("max_tokens")
        same_method = [run for run in named if (run.method, run.options.get("max_tokens")) == (replay.method, budget)]
        candidates = [(run, same_shots(run, replay)) for run in same_method]
        alike = [(run, same) for run, same in candidates if _options(run) == _options(replay)]
        origins = [run for run, same in candidates if same]
        origins += [run for run, same in alike if same is None and run.replayed_from == replay.replayed_from]
        if not origins and any(same is False for _, same in alike):  # as when a retriever was trained twice
            replay.options["shots"] = replay.replayed_from
        elif origin := next(iter(origins + [run for run, _ in alike]), None):
            replay.selector, replay.options = origin.selector, origin.options
            replay.changed_options = origin.changed_options
        named.append(replay)


def _options(run: Run) -> dict[str, object]:
    """A replay loads no encoder, so it knows of no revision."""
    return {name: value for name, value in run.options.items() if name not in ("encoder_revision", "shots")}


def _mark_checkpoints(runs: Sequence[Run]) -> None:
    """Marks the models that are steps of one training run. A lone model is no checkpoint, whatever its name."""
    found = {run.model: _checkpoint(run) for run in runs}
    steps = map_reduce(filter(None, found.values()), lambda one: one.series, lambda one: one.step)
    for run in runs:
        if (own := found[run.model]) and 1 < len(set(steps[own.series])) == len(steps[own.series]):
            run.checkpoint = own


def models_in_order(runs: Sequence[Run]) -> list[str]:
    """As they ran, except that the checkpoints of a series stand together, by step."""
    places = {run.model: run.checkpoint or Checkpoint(run.model, 0) for run in runs}
    series = [place.series for place in places.values()]
    return sorted(places, key=lambda model: (series.index(places[model].series), places[model].step))


def series_of(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """One run of each checkpoint, by step."""
    at = {run.checkpoint: run for run in runs if run.checkpoint}
    return map_reduce(sorted(at, key=lambda one: one.step), lambda one: one.series, at.__getitem__)


def _checkpoint(run: Run) -> Checkpoint | None:
    """By its label or, where a study's label hides the step, by what was loaded."""
    revision = run.model_settings.get("revision")
    for name in (without_weights(run.model), run.model_source + (f"@{revision}" if revision else "")):
        name = _TOKENS.sub("", name)
        if found := list(_STEP.finditer(name)):
            last = found[-1]
            series = f"{name[: last.start(1)]}*{name[last.end() :]}"
            return Checkpoint(series, int(last[1]) * (1000 if last[2] else 1))
    return None


def _name_tasks(runs: Sequence[Run], metrics: Sequence[str], notes: list[str]) -> None:
    """Numbers the variants of each task, as in `quiz #2`."""
    for task, same_task in map_reduce(runs, lambda run: run.task).items():
        shown = chosen_keys([key for run in same_task for key in run.scores], metrics)
        setups = {run: _setup(run, shown) | _prompting(run, same_task) for run in same_task}
        variants: list[Setup] = []
        places = {}
        for run in sorted(same_task, key=lambda run: (not run.samples, -len(setups[run]))):  # the best known first
            place = next((place for place, one in enumerate(variants) if not _conflicts(one, setups[run])), None)
            if place is None:
                place = len(variants)
                variants.append({})
            variants[place] |= setups[run]
            places[run] = place
        if len(variants) > 1:
            order = list(dict.fromkeys(places[run] for run in same_task))
            for run in same_task:
                run.task_label = f"{task} #{order.index(places[run]) + 1}"
            causes = sorted({cause for one in variants for other in variants for cause in _conflicts(one, other)})
            text = "Runs of {tasks} differ in their {causes}, so they are numbered, and never paired."
            notes.append(Note(text, tasks=task, causes=", ".join(causes)))


def _conflicts(one: Setup, other: Setup) -> list[str]:
    return [name for name in one.keys() & other.keys() if one[name] != other[name]]


def _setup(run: Run, shown: Sequence[str]) -> Setup:
    config = run.task_results.config
    setup = {key: config.get(key) for key in (*_TEMPLATE, *_ASKING, "process_results")}
    setup["ask"] = run.asked_for_text
    setup |= _docs(run) | _scoring(config, [key for key in shown if key in run.scores])
    if (version := _version(run)) is not None:
        setup["version"] = version
    if run.shots:
        setup |= _shots(run)
    # lm-eval writes some functions as their repr, which holds an address that differs in each process.
    return {name: re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(value, sort_keys=True)) for name, value in setup.items()}


def _docs(run: Run) -> dict[str, Any]:
    """Samples show which docs were scored, wherever they were loaded from."""
    if run.looks > 1:  # the runs of a study that stops early have more or fewer of the same docs
        return {"number of docs": run.all_docs, "study": str(run.results.path.parents[2])}
    known = {"number of docs": run.docs, "study": None} if run.docs else {}
    if run.samples:
        return known | {"docs": hash(tuple((doc.id, doc.hash) for doc in run.logged_docs))}
    return known | {key: run.task_results.config.get(key) for key in _DATA}


def _scoring(config: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """How the metrics and filters that are shown are defined. Their order plays no part, nor does any other."""
    metrics: dict[str, dict[str, Any]] = {str(one.get("metric")): one for one in config.get("metric_list") or ()}
    filters = {one.get("name"): one.get("filter") for one in config.get("filter_list") or ()}
    scoring: dict[str, Any] = {}
    for metric, _, name in (key.partition(",") for key in keys):
        # A metric that is a function is listed by its source.
        own = next((one for text, one in metrics.items() if text == metric or f"def {metric}(" in text), {})
        default = {"metric": metric, "aggregation": "mean", "higher_is_better": own.get("higher_is_better")}
        scoring |= {f"metric {metric}": default | own, f"filter {name}": filters.get(name)}
    return scoring


def _version(run: Run) -> str | None:
    """0.4.0 gives every task the version "Yaml", and has the true one in its metadata."""
    metadata = always_iterable(run.task_results.config.get("metadata"), base_type=dict)
    versions = [*(one.get("version") for one in metadata), run.results.stored.get("versions", {}).get(run.task)]
    return next((str(one).removesuffix(".0") for one in versions if one not in (None, "Yaml", "N/A")), None)


def _shots(run: Run) -> dict[str, Any]:
    """How shots are written and where they come from, whether or not the release spells out what they inherit."""
    config = run.task_results.config
    own = config.get("fewshot_config") or {}

    def setting(key: str) -> Any:
        function = re.match(r"<function (?:.*\.)?(\w+) at", str(own.get(key)))
        inherited = own.get(key) is None or (function and f"def {function[1]}(" in str(config.get(key)))
        return config.get(key) if inherited else own[key]

    # Only what the shots do not inherit, so that another template for the docs is one cause and not two.
    template = {key: setting(key) for key in _TEMPLATE if setting(key) != config.get(key)}
    shots = {"shots' template": [template, setting("fewshot_delimiter")]}
    if run.options.get("pool"):  # which the selector's label names
        return shots
    split = own.get("split") or config.get("fewshot_split")
    return shots | {"shots' source": [split, own.get("samples"), own.get("fewshot_indices")]}


def _prompting(run: Run, same_task: Sequence[Run]) -> Setup:
    """Each model may have its own chat template, but the checkpoints of one model may not."""
    settings, setup = run.model_settings, {}
    instructions = {one.model_settings["system_instruction"] for one in same_task if one.study_model == run.study_model}
    if not (run.study_model and len(instructions) > 1):  # a study may list one model twice, to compare instructions
        setup["system instruction"] = str(settings["system_instruction"])
    if run.checkpoint:
        setup[f"chat template for {run.checkpoint.series}"] = str((settings["chat_template"], settings["multiturn"]))
    return setup
