"""Which selector each task of a run gets: the flag's, the one that a file of selectors names, or its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icl_selectors.core.plural import counted
from icl_selectors.core.record import STOCK
from icl_selectors.core.sampler_file import SamplerFile, TaskSetting, names_a_file
from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.patching.yaml_form import named_sampler
from icl_selectors.harness.protocols import Task, TaskManager
from icl_selectors.selectors.checking import TRUST, checked_file, options_for
from icl_selectors.selectors.registry import Sampler, stock_name


@dataclass(frozen=True)
class Assignment:
    sampler: Sampler
    options: Mapping[str, Any]
    notes: Mapping[str, Any] = field(default_factory=dict)  # for the task's record


def assign(
    loaded: Mapping[str, Any],
    sampler: Sampler | None,
    options: Mapping[str, Any],
    num_fewshot: int | None,
    manager: TaskManager | None,
) -> dict[str, Assignment]:
    """A task that is left out has no selector. A file's numbers of shots are set in the tasks."""
    tasks: Mapping[str, Task] = loaded["tasks"]
    filed = {}
    if names_a_file(sampler):
        path = Path(str(sampler)).expanduser()
        file, options = checked_file(path, options), {name: one for name, one in options.items() if name != TRUST}
        filed, sampler = dict(_from_file(path, file, tasks, _groups(loaded, manager), options, num_fewshot)), None
    elif options and (baseline := stock_name(sampler)):
        log.warning(f"{baseline} is lm-eval's own sampler, so the options {', '.join(options)} have no effect.")
    named = {name: sampler or getattr(named_sampler(task), "selector", None) for name, task in tasks.items()}
    assigned = {name: Assignment(one, options) for name, one in named.items() if one} | filed
    if options and not assigned:
        raise SelectorError("--fewshot_sampler_args needs --fewshot_sampler, or a task that names a selector.")
    return assigned


def _from_file(
    path: Path,
    file: SamplerFile,
    tasks: Mapping[str, Task],
    groups: Mapping[str, list[str]],
    flags: Mapping[str, Any],
    num_fewshot: int | None,
) -> Iterator[tuple[str, Assignment]]:
    """Flags win over the file. What was tuned is then not what runs, so the record names them."""
    entries = {name: file.entry_for(name, groups[name]) for name in tasks}
    settings = {name: file.default if entry is None else file.tasks[entry] for name, entry in entries.items()}
    if unused := [entry for entry in file.tasks if entry not in entries.values()]:
        log.warning(f"{path}: no task of this run takes the setting for {', '.join(unused)}.")
    if bare := [name for name, setting in settings.items() if setting is None]:
        if len(bare) == len(tasks):
            raise SelectorError(f"{path} has no setting for any task of this run, such as {bare[0]}, and no default.")
        log.warning(f"{path} has no setting and no default for {counted(len(bare), 'task')}, such as {bare[0]}.")
    replaced = 0
    for name, setting in settings.items():
        if setting is None:
            continue
        options = setting.options | options_for(setting.sampler, flags)
        changed = [key for key, value in options.items() if key not in setting.options or value != setting.options[key]]
        if num_fewshot is not None and setting.num_fewshot not in (None, num_fewshot):
            changed, replaced = [*changed, "num_fewshot"], replaced + 1
        sampler = setting.sampler if num_fewshot is not None else _with_shots(tasks[name], setting)
        tuned = {"tuned": setting.tuned | {"changed_since": changed}} if setting.tuned else {}
        yield name, Assignment(sampler, options, {"sampler_file": path.name, **tuned})
    if replaced:
        log.warning(f"--num_fewshot {num_fewshot} replaces the shots that {path} gives {counted(replaced, 'task')}.")


def _with_shots(task: Task, setting: TaskSetting) -> str:
    """Gives the task the file's number of shots, as --num_fewshot would, and says which sampler that leaves."""
    if setting.num_fewshot is not None and task.get_config("num_fewshot") != 0:
        task.config.num_fewshot = setting.num_fewshot
    return STOCK if setting.num_fewshot == 0 else setting.sampler


def _groups(loaded: Mapping[str, Any], manager: TaskManager | None) -> dict[str, list[str]]:
    """Each task's groups, the smallest first, and then its tags, which only the index keeps."""
    members = {name: {task.task_name for task in one.get_all_tasks()} for name, one in loaded["groups"].items()}
    by_size, index = sorted(members, key=lambda name: len(members[name])), manager.task_index if manager else {}
    return {
        task: [group for group in by_size if task in members[group]] + sorted(getattr(index.get(task), "tags", ()))
        for task in loaded["tasks"]
    }
