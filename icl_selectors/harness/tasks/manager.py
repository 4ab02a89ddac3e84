"""The task manager of the commands that use lm-eval as a library."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from icl_selectors.errors import SelectorError, unknown
from icl_selectors.harness.patching import compat, patches
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.tasks.cached_index import cached_index


def task_manager(
    names: Sequence[str], include_path: str | None = None, metadata: Mapping[str, Any] | None = None
) -> TaskManager:
    """A manager that knows all of `names`, which are tasks, groups, tags or task files."""
    patches.apply_all()
    from lm_eval import tasks

    if include_path and not Path(include_path).is_dir():
        raise SelectorError(f"The include_path {include_path} is not a folder.")
    # Indexing lm-eval's own 14,000 task files takes a second even from the cache, so do it only where one may be meant.
    folders = [patches.TASK_CONFIGS, *filter(None, [include_path])]
    manager = tasks.TaskManager(include_path=folders, include_defaults=False, metadata=metadata)
    if not {*manager.all_subtasks, *(() if include_path else manager.all_groups)}.issuperset(_indexed(names)):
        with cached_index():
            manager = tasks.TaskManager(include_path=include_path, metadata=metadata)
    for name in names:
        if name not in manager.all_tasks and not Path(name).is_file():
            raise unknown("task", name, manager.all_tasks)
    return manager


def _indexed(names: Sequence[str]) -> list[str]:
    """A file needs no index, unless it is a group, which may name any task."""
    return [name for name in names if (settings := compat.yaml_file(name)) is None or "group" in settings]
