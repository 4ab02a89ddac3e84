"""A selector with the options that it has on one task."""

from collections.abc import Mapping
from typing import Any

from icl_selectors.harness.patching.yaml_form import task_options
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.tasks.queries import probes
from icl_selectors.harness.tasks.rendering import writes_own_prompts
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.labels import NO_LABELS
from icl_selectors.selection.options import Options
from icl_selectors.selectors.front import Front
from icl_selectors.selectors.registry import Sampler, make_selector


class Setup:
    """The flag's options win over an instance's, and those over the task's."""

    def __init__(self, task: Task, sampler: Sampler, options: Mapping[str, Any], seed: int) -> None:
        self.task, self.sampler, self.seed, self.given = task, sampler, seed, dict(options)
        self.presets = task_options(task, make_selector(sampler, seed=seed, **options))
        if isinstance(sampler, Front):
            self.given, self.seed = sampler.options.given() | self.given, sampler.seed or seed

    def selector(self) -> Front[Any]:
        return make_selector(self.sampler, seed=self.seed, **self.presets | self.given)

    def needless(self, options: Options) -> list[str]:
        """The given options whose value the selector would have had anyway on this task."""
        usual = {name: field.default for name, field in type(options).model_fields.items()} | self.presets
        return [name for name in sorted(self.given) if name in usual and getattr(options, name) == usual[name]]


def unfit_controls(options: Options, rows: TaskRows) -> dict[str, str]:
    """The controls that this task has no labels for, each with the reason."""
    task = rows.task
    asked = [name for name, is_on in (("balance", options.balance), ("labels", options.labels != "true")) if is_on]
    unfit = dict.fromkeys(asked, NO_LABELS) if asked and rows.pool.labels is None else {}
    if "labels" in asked and not unfit:
        reads_words = task.OUTPUT_TYPE != "multiple_choice" and (task.config.process_results or task.config.filter_list)
        if writes_own_prompts(task):
            unfit["labels"] = "the task writes its prompts in its own code"
        elif options.labels == "abstract" and reads_words:
            unfit["labels"] = "the task's own filters or scoring look for the label words"
        elif options.labels == "abstract" and (word := _label_not_in_pool(rows)):
            unfit["labels"] = f"the pool's rows have other label words than its docs, and lack {word!r:.40}"
    return unfit


def _label_not_in_pool(rows: TaskRows) -> str | None:
    """One that would stay a word among the shots' symbols. A rare answer that the pool lacks is no sign of that."""
    labels, docs = set(rows.pool.labels or ()), probes(range(len(rows.docs)))
    if offered := {choice for doc in docs for choice in rows.queries[doc].choices or ()}:
        return min(offered - labels, default=None)
    unknown = [own[0] for own in map(rows.answers, docs) if own and labels.isdisjoint(own)]
    is_lent = any(source.task is not rows.task or not source.described for source in rows.pool.sources)
    return unknown[0] if is_lent and 4 * len(unknown) > len(docs) else None


def without_options(selector: Front[Any], names: Mapping[str, object]) -> Front[Any]:
    kept = {name: value for name, value in selector.options.given().items() if name not in names}
    return selector._unfitted_copy(selector.seed, kept)
