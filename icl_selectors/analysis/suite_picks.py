"""The shots of all the docs of several tasks, selected together as a run of them would."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from icl_selectors.analysis.picks import pick
from icl_selectors.analysis.sources import Source
from icl_selectors.core.plural import counted
from icl_selectors.errors import SelectorError, UnsuitableTaskError, log
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run.fitting import task_names
from icl_selectors.harness.run.plan import load_tasks
from icl_selectors.harness.run.replaying import selection_kind
from icl_selectors.harness.run.selecting import RunSettings, select_for
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.harness.tasks.manager import task_manager


def suite_named(given: str, include_path: str | None) -> tuple[list[str], TaskManager] | None:
    """None if it is one task."""
    first, *others = names = task_names(given)
    manager, file = task_manager(names, include_path), compat.yaml_file(first)
    is_group = first not in manager.all_subtasks if file is None else "group" in file
    return (names, manager) if others or is_group else None


def pick_suite(names: list[str], manager: TaskManager, asked: RunSettings, default_shots: int) -> list[dict[str, Any]]:
    """A task that the selector cannot serve has no lines."""
    loaded, records = load_tasks(manager, names), []
    if not selection_kind(str(asked.sampler)).restores_shots:
        for task in loaded["tasks"].values():
            if task.get_config("num_fewshot") is None:
                task.config.num_fewshot = default_shots

    def export(selection: TaskSelection, docs: Sequence[int], shots: int) -> None:
        rows, chosen = selection.rows, selection.source
        source = Source(selection.name, rows.pool.examples, rows.queries, rows.answers, lambda *_: chosen, task=rows)
        try:
            records.extend(list(pick(source, chosen, docs, (), shots)))
        except UnsuitableTaskError as error:
            log.warning(f"{selection.name}: {error}")
        selection.drop_selector()

    select_for(loaded, replace(asked, dry_run=export), manager)
    exported = {record["source"] for record in records}
    if not exported:
        raise SelectorError(f"{asked.sampler} selects for no task of {', '.join(names)}.")
    if lacking := [name for name in loaded["tasks"] if name not in exported]:
        log.warning(
            f"The export lacks {counted(len(lacking), 'task')} of {len(loaded['tasks'])}: {', '.join(lacking)}."
        )
    return records
