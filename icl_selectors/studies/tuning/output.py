"""Writes what `tune` chose and why, and words the command to run next."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from icl_selectors.core.backends import HF_NAMES
from icl_selectors.core.escaping import csv_text, visible
from icl_selectors.core.files import write_atomically
from icl_selectors.core.pairs import model_arguments
from icl_selectors.core.plural import counted
from icl_selectors.core.prompting import Prompting
from icl_selectors.core.sampler_file import SamplerFile, TaskSetting
from icl_selectors.core.secrets import without_secrets
from icl_selectors.harness.models.chat_only import is_chat_only
from icl_selectors.harness.run import cells as harness
from icl_selectors.selectors.checking import TRUST, unsafe_settings
from icl_selectors.studies.grid import needs_scorer, writes_rationales
from icl_selectors.studies.spec import DEFAULT_SEED, Model
from icl_selectors.studies.tuning.findings import Findings
from icl_selectors.studies.tuning.tuner import Tuner

REPORT_FILE, TABLE_FILE = "report.txt", "candidates.csv"
TEST_FOLDER = "test"  # for the run on the evaluation docs


def withdraw(tuner: Tuner, folder: Path) -> None:
    """If this run fails or is stopped, the last one's choice must not pass for its own."""
    for name in (REPORT_FILE, TABLE_FILE, *_best_files(tuner).values()):
        (folder / name).unlink(missing_ok=True)


def publish(tuner: Tuner, folder: Path) -> bool:
    """Prints the report and writes the files. Gives whether everything ran, and all was chosen."""
    found = [Findings(contest) for contest in tuner.contests]
    blocks, written = [*(one.text() for one in found), "\n".join(map(visible, _notes(tuner)))], []
    for label, name in _best_files(tuner).items():
        if settings := _settings(tuner, [one for one in found if one.contest.label == label]):
            (file := SamplerFile(tasks=settings)).write(folder / name)
            blocks.append(_next_step(tuner, tuner.grid.models[label], folder / name, bool(unsafe_settings(file))))
            written.append(name)
    records, report = [record for one in found for record in one.records()], "\n\n".join(filter(None, blocks))
    write_atomically(folder / TABLE_FILE, csv_text([records[0], *(one.values() for one in records)]).encode())
    write_atomically(folder / REPORT_FILE, f"{report}\n".encode())
    print(f"{report}\n\nWrote {', '.join([*written, REPORT_FILE, TABLE_FILE])} in {folder}")
    return all(one.choice and not one.contest.errors for one in found)


def _best_files(tuner: Tuner) -> dict[str, str]:
    """By model. Several are numbered, since their names may differ only in what a file's name cannot hold."""
    if len(models := tuner.grid.models) == 1:
        return dict.fromkeys(models, "best.yaml")
    names = (re.sub(r"[^\w.-]+", "_", Path(str(model.name)).name)[:60] for model in models.values())
    return {label: f"best-{n}-{name}.yaml" for n, (label, name) in enumerate(zip(models, names, strict=True), 1)}


def _notes(tuner: Tuner) -> Iterator[str]:
    for drawn in {contest.drawn.holdout.suite: contest.drawn for contest in tuner.contests}.values():
        if rows := len(drawn.evaluation_rows):
            yield f"{drawn.holdout.suite}: tuning left out {counted(rows, 'pool row')} that evaluation docs also ask."
        for reason in dict.fromkeys(drawn.refused.values()):
            tasks = [task for task, own in drawn.refused.items() if own == reason]
            yield f"Not tuned: {', '.join(tasks)}. {reason}"


def _settings(tuner: Tuner, found: Sequence[Findings]) -> dict[str, TaskSetting]:
    settings = {}
    for findings in found:
        if findings.choice is None:
            continue
        contest, scorer = findings.contest, tuner.grid.scorer
        candidate, part = contest.candidates[findings.choice], contest.part
        options = dict(candidate.sampler.options)
        if needs_scorer(candidate.sampler) and scorer != tuner.grid.models[contest.label]:
            options |= _named_writer(scorer, options.get("writer")) if writes_rationales(candidate.sampler) else {}
            options = {"scorer": scorer.name} | options if "scorer" in candidate.sampler.option_names() else options
        setting = {"sampler": candidate.sampler.name, "options": options, "num_fewshot": candidate.shots}
        for name in [part.name] if part.name in contest.drawn.loaded["groups"] else part.tasks:
            settings[name] = TaskSetting.model_validate(setting | {"tuned": _tuned(findings)})
    return settings


def _named_writer(scorer: Model, asked: object) -> dict[str, Any]:
    """The options with which another model's run gets the rationales that the study's scorer wrote."""
    own = Prompting.of(scorer.model_dump()).model_dump(exclude_defaults=True)
    is_as_run = asked == "run" or (asked is None and is_chat_only(str(scorer.backend)))
    settings = own if is_as_run else asked if isinstance(asked, dict) else {}
    arguments = {name: one for name, one in scorer.model_args.items() if name not in ("pretrained", "model")}
    loading = {"backend": None if scorer.backend in HF_NAMES else scorer.backend, "model_args": arguments}
    writer = without_secrets(settings | {name: value for name, value in loading.items() if value})
    return {"rationales": scorer.name} | ({"writer": writer} if writer or asked is not None else {})


def _tuned(findings: Findings) -> dict[str, Any]:
    contest, seen = findings.contest, findings.race.seen
    rows: dict[str, list[int]] = {}
    for row in contest.part.rows[:seen]:
        rows.setdefault(row.source, []).append(row.number)
    return {
        "model": contest.label,
        "metric": contest.scoring and contest.scoring.metric,
        "candidates": len(contest.candidates),
        "seeds": list(contest.study.seeds),
        "held_out_rows": {source: sorted(numbers) for source, numbers in rows.items()},
        "held_out_digest": contest.part.digest(seen),
    }


def _next_step(tuner: Tuner, model: Model, best: Path, needs_trust: bool) -> str:
    study, arguments = tuner.study, without_secrets(model.model_args)
    chat, seed = bool(model.apply_chat_template), study.seeds[0]
    flags = {
        "model": model.backend,
        "model_args": _pairs(arguments),
        "device": harness.device_of(model),
        "batch_size": model.batch_size,
        "apply_chat_template": chat,
        "fewshot_as_multiturn": "false" if chat and model.fewshot_as_multiturn is False else None,
        "system_instruction": model.system_instruction,
        "gen_kwargs": _pairs(model.gen_kwargs),
        "include_path": study.include_path,
        "confirm_run_unsafe_code": tuner.grid.confirm_run_unsafe_code,
        "seed": None if seed == DEFAULT_SEED else f"0,1234,1234,{seed}",
        "limit": study.limit and f"{study.limit:.12g}",
        "tasks": ",".join(study.tasks),
        "fewshot_sampler": best,
        "fewshot_sampler_args": needs_trust and f"{TRUST}=true",
        "log_samples": True,
        "output_path": best.parent / TEST_FOLDER,
    }
    words = [word for name, value in flags.items() if value for word in (f"--{name}", value) if word is not True]
    keys = "" if arguments == model.model_args else ", and add your key to its --model_args"
    command = visible(shlex.join(["lm_eval", *map(str, words)]))
    return f"For the score of {visible(str(model.name))} on the evaluation docs, run this{keys}:\n\n{command}"


def _pairs(arguments: dict[str, Any]) -> str:
    """As `key=value` where that reads back the same."""
    plain = ",".join(f"{name}={value}" for name, value in arguments.items())
    simple = re.fullmatch(r"[\w=,./:@-]*", plain) and model_arguments(plain) == arguments
    return plain if simple else json.dumps(arguments)
