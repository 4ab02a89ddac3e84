"""A task whose shots one of lm-eval's own samplers draws, in a run that has the flag."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lm_eval.api.samplers import SAMPLER_REGISTRY, ContextSampler, FirstNSampler

from icl_selectors.core.record import Record
from icl_selectors.errors import UnsuitableTaskError, brief, log
from icl_selectors.harness.patching.compat import replaced
from icl_selectors.harness.patching.yaml_form import named_sampler
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.tasks.rendering import GivenShots
from icl_selectors.harness.tasks.splits import shares_split, stock_pool
from icl_selectors.selection.saved_shots import SavedStockError


class StockTask:
    """With no `error`, `sampler` is one of lm-eval's own, which was asked for as a baseline."""

    def __init__(self, task: Task, sampler: str, error: UnsuitableTaskError | None = None) -> None:
        self.task, self.error = task, error
        self.record = Record(status="stock", selector=sampler, reason=str(error) if error else None)

    def warn(self) -> None:
        name, sampler = self.task.config.task, self.record.selector
        log.warning(f"{name}: {sampler} has no effect on this task, which keeps lm-eval's own prompts. {self.error}")

    @contextmanager
    def bound(self) -> Iterator[None]:
        """The harness stops on shots that it cannot draw or write, which must not sink the rest of a suite."""
        task, asked = self.task, self.task.get_config("num_fewshot") or 0
        with ExitStack() as changes:
            baseline = self.record.selector if self.error is None else None
            if isinstance(saved := self.error, SavedStockError):
                baseline, asked = saved.sampler, saved.shots
                changes.enter_context(replaced(task.config, "num_fewshot", asked))
                task.set_fewshot_seed(saved.seed)
            if baseline and hasattr(task, "sampler"):
                changes.enter_context(replaced(task, "sampler", self._baseline(baseline)))
            if named := named_sampler(task):
                changes.enter_context(replaced(named, "warned", True))
            if asked and hasattr(task, "sampler"):
                available, cause = self._available_shots(asked)
                if available < asked:
                    log.warning(f"{task.config.task}: {cause} allows {available} shots, not {asked}.")
                    self.record.shots_requested, self.record.mean_shots = asked, available
                    changes.enter_context(replaced(task.config, "num_fewshot", available))
            yield

    def _baseline(self, name: str) -> ContextSampler:
        task = self.task
        sampler = SAMPLER_REGISTRY[name](list(stock_pool(task).values()))
        sampler.rnd = task.sampler.rnd
        if task.get_config("num_fewshot") and shares_split(task):
            log.warning(
                f"{task.config.task}: the pool is the evaluation split, and lm-eval's {name} sampler "
                "may show a doc its own answer. The selector `random` never does."
            )
        return sampler

    def _available_shots(self, asked: int) -> tuple[int, str]:
        task, pool = self.task, list(stock_pool(self.task).values())
        doc = task.task_docs[0]
        if (error := self._prompt_error(doc, pool[:1])) and not self._prompt_error(doc, []):
            return 0, f"lm-eval cannot write this task's rows as shots ({brief(error)}), which"
        leaves_doc_out = task.fewshot_cfg.split == task.config.test_split
        needs_spare = leaves_doc_out and (not isinstance(task.sampler, FirstNSampler) or doc in pool)
        available = max(0, len(pool) - needs_spare)
        if available < asked and shares_split(task) and not (leaves_doc_out and doc in pool):
            return 0, "a small pool that would show each doc its own answer"
        return available, "the pool"

    def _prompt_error(self, doc: Any, shots: list[Any]) -> Exception | None:
        try:
            with replaced(self.task, "sampler", GivenShots(shots)):
                self.task.fewshot_context(doc, num_fewshot=len(shots))
        except Exception as error:  # a task's own templates and functions can fail in any way
            return error
        return None
