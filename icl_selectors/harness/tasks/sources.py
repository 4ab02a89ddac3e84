"""Finds the rows that `pool=` names: a split, another task's split, or a file."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from icl_selectors.cache.code import code_digest
from icl_selectors.errors import SelectorError, UnsuitableTaskError, brief
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import Doc, Task, TaskManager
from icl_selectors.harness.tasks.manager import task_manager
from icl_selectors.harness.tasks.pool_files import column_types, file_rows
from icl_selectors.harness.tasks.splits import pool_split, splits_of, stock_pool

GIVEN_POOLS = "given_pools"  # among loaded tasks, a function that answers for `Sources.named`, as tuning needs


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    task: Task  # whose fields the rows have
    split: str | None  # None unless it is one of that task's own
    rows: Mapping[int, Doc]  # processed, by number
    described: bool = True  # by its task's description, which a file that several tasks share is not

    @property
    def size(self) -> int:
        return max(self.rows, default=-1) + 1


def own_source(task: Task) -> Source:
    split = pool_split(task)
    return Source(f"{task.config.task}:{split or 'samples'}", task, split, stock_pool(task))


class Sources:
    """Reads each source once in a run. `loaded` holds the run's tasks and groups, which are not loaded again."""

    def __init__(self, manager: TaskManager | None = None, loaded: Mapping[str, Any] | None = None) -> None:
        self._manager, self._groups = manager, (loaded or {}).get("groups", {})
        self._tasks: dict[str, Task] = dict((loaded or {}).get("tasks", {}))
        self._members: dict[str, list[Task]] = {}
        self._read: dict[Hashable, Source] = {}
        self._given: Callable[[str, Task], list[Source]] | None = (loaded or {}).get(GIVEN_POOLS)

    def named(self, pool: str, task: Task, pool_size: int | None = None) -> list[Source]:
        if self._given:
            return self._given(pool, task)
        parts = [pool] if Path(pool).is_file() else [part.strip() for part in pool.split("+")]
        if not all(parts):
            raise SelectorError(f"pool={pool} has an empty part. Write SPLIT, TASK:SPLIT or FILE, joined by +.")
        return list(dict.fromkeys(source for part in parts for source in self._part(part, task, pool_size)))

    def _part(self, part: str, task: Task, pool_size: int | None) -> list[Source]:
        if part in splits_of(task):
            return [self._split(task, part)]
        owner, _, split = part.rpartition(":")
        file = _beside_definition(part, task)
        if file.is_file() or (file.suffix and not owner):
            key = (file, code_key(task.fewshot_cfg.process_docs), tuple(task.features), repr(column_types(task)))
            rows = functools.partial(file_rows, file, task, pool_size)
            return [self._once(key, lambda: Source(part, task, None, dict(enumerate(rows())), False))]
        return [self._split(member, split) for member in (self._tasks_of(owner) if owner else [task])]

    def _split(self, task: Task, split: str) -> Source:
        def read(name: str, own: str | None, rows: Any) -> Source:
            process = task.fewshot_cfg.process_docs
            return Source(f"{name}:{split}", task, own, dict(enumerate(process(rows) if process else rows)), bool(own))

        if split in splits_of(task):
            return self._once((id(task), split), lambda: read(task.config.task, split, task.dataset[split]))
        key = (task.config.dataset_path, split, code_key(task.fewshot_cfg.process_docs))
        return self._once(key, lambda: read(task.config.dataset_path, None, _dataset_wide_split(task, split)))

    def _once(self, key: Hashable, read: Callable[[], Source]) -> Source:
        if key not in self._read:
            self._read[key] = read()
        return self._read[key]

    def _tasks_of(self, name: str) -> list[Task]:
        """The members of a task, a group or a tag, in the order of their names."""
        if name not in self._members:
            entry = self._manager and self._manager.task_index.get(name)
            tagged = set(entry.tags) if entry and not entry.yaml_path else {name}
            if name in self._groups:
                tagged = {member.task_name for member in self._groups[name].get_all_tasks()}
            if not tagged <= self._tasks.keys():
                manager = self._manager if self._manager and entry else task_manager([name])
                tagged = set(found := manager.load([name])["tasks"])
                self._tasks = {**found, **self._tasks}
            self._members[name] = [self._tasks[member] for member in sorted(tagged)]
            for member in self._members[name]:
                compat.accept_shot_templates(member)
        return self._members[name]


def code_key(value: object) -> str:
    """Equal for two tasks' templates or functions that do the same."""
    try:
        return code_digest(value)
    except (TypeError, ValueError, RecursionError):
        return str(id(value))


def _beside_definition(part: str, task: Task) -> Path:
    """A file that a task's YAML names may lie beside it."""
    definition = (task.config.metadata or {}).get("config_source")
    file = Path(part).expanduser()
    beside = Path(str(definition)).parent / file
    return beside if not file.exists() and beside.is_file() else file


def _dataset_wide_split(task: Task, split: str) -> Sequence[Doc]:
    """MMLU keeps `auxiliary_train` outside its subjects: in the configuration `all`, and in one of its own."""
    failure = ""
    for name, inner in (("all", split), (split, "train")) if task.config.dataset_name else ():
        try:
            found = datasets.load_dataset(task.config.dataset_path, name=name, **task.config.dataset_kwargs or {})
        except Exception as error:  # the Hub, HTTP and the file builders share no error type
            failure = (
                "" if isinstance(error, ValueError) else f" Its other configurations do not load ({brief(error)})."
            )
            continue
        if inner in found:
            rows = found[inner]
            return datasets.Dataset.from_list(list(rows[inner])) if rows.column_names == [inner] else rows
    listed = ", ".join(f"{name} ({len(rows):,} rows)" for name, rows in splits_of(task).items())
    raise UnsuitableTaskError(f"{task.config.task} has no split {split!r} for pool=. It has: {listed}.{failure}")
