"""One task with a selector attached, for the commands that run no evaluation."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from icl_selectors.core.pairs import split_list
from icl_selectors.core.scorer import Scorer
from icl_selectors.encoding import forward
from icl_selectors.errors import SelectorError, UnsuitableTaskError
from icl_selectors.harness.protocols import TaskManager
from icl_selectors.harness.run import sharing
from icl_selectors.harness.run.plan import load_tasks
from icl_selectors.harness.run.replaying import selection_kind
from icl_selectors.harness.run.selecting import refuse_ignored_controls
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.sources import Sources
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selectors.registry import Sampler, make_selector
from icl_selectors.selectors.trained import TrainedSelector


def read_task(
    task: str,
    sampler: Sampler,
    options: Mapping[str, Any],
    seed: int,
    manager: TaskManager,
    scorer: Scorer | None = None,
) -> TaskSelection:
    make_selector(sampler, **options)
    if task in manager.all_tasks and task not in manager.all_subtasks:
        raise SelectorError(f"{task} is a group of tasks. Name one of them.")
    loaded = load_tasks(manager, [task])
    (one,) = loaded["tasks"].values()
    with _naming(task):
        selection = selection_kind(sampler)(one, sampler, options, seed, Library(Sources(manager, loaded)))
        refuse_ignored_controls([selection])
        selection.write_rationales(scorer)
    return selection


def open_task(
    task: str, sampler: Sampler, options: Mapping[str, Any], seed: int, scorer: Scorer | None, manager: TaskManager
) -> TaskSelection:
    selection = read_task(task, sampler, options, seed, manager, scorer)
    with _naming(task):
        sharing.attach([selection], scorer)
    return selection


@contextmanager
def _naming(task: str) -> Iterator[None]:
    try:
        yield
    except UnsuitableTaskError as error:
        raise SelectorError(f"{task}: {error}") from error


def _open_together(
    names: list[str],
    sampler: Sampler,
    options: Mapping[str, Any],
    seed: int,
    scorer: Scorer | None,
    manager: TaskManager,
) -> TaskSelection:
    """One of the tasks, with a selector that learns from them all."""
    loaded = load_tasks(manager, names)
    library, selections = Library(Sources(manager, loaded)), []
    library.read_docs_first(loaded["tasks"].values())
    for name, task in loaded["tasks"].items():
        with _naming(name):
            selections.append(TaskSelection(task, sampler, options, seed, library))
    first, *others = selections
    if odd := [other.name for other in others if sharing.sharing_key(other) != sharing.sharing_key(first)]:
        raise SelectorError(f"{first.name} and {odd[0]} cannot share one fit: their files set different options.")
    with _naming(", ".join(names)):
        sharing.attach(selections, scorer)
    return first


def attach_for_training(
    task: str, sampler: str, options: Mapping[str, Any], seed: int, scorer: Scorer | None, manager: TaskManager
) -> Pipeline:
    """For a selector that learns across tasks, `task` may be a group, a tag, or several names with commas."""
    if not isinstance(blank := make_selector(sampler, **options), TrainedSelector):
        raise SelectorError(f"{sampler} trains nothing, so there is nothing to save. Fit ttf, epr, ceil or udr.")
    names = task_names(task)
    if blank.learns_across_tasks:
        return cast(Pipeline, _open_together(names, sampler, options, seed, scorer, manager).source)
    if len(names) > 1:
        raise SelectorError(f"{sampler} learns from one task. Name one, or fit udr, which learns from several.")
    return cast(Pipeline, open_task(task, sampler, options, seed, scorer, manager).source)


def fit_on_task(
    *, task: str, sampler: str, options: Mapping[str, Any], seed: int, scorer: Scorer | None, task_manager: TaskManager
) -> Path:
    """The folder in the cache of the selector trained on this task. A run with the flag shares it."""
    source = attach_for_training(task, sampler, options, seed, scorer, task_manager)
    try:
        return cast(TrainedSelector[Any], source.only_fit()).trained().folder
    finally:
        forward.unload()


def task_names(given: str) -> list[str]:
    """A task file's own name may hold a comma."""
    return [given] if Path(given).is_file() else split_list(given) or [given]
