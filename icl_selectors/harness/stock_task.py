"""A task that keeps the harness's own shots although a selector was asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from icl_selectors.errors import UnsuitableTaskError, log
from icl_selectors.harness.compat import replaced
from icl_selectors.harness.task_rows import stock_pool
from icl_selectors.harness.task_selection import RECORD_VERSION
from icl_selectors.harness.yaml_form import named_sampler


class StockTask:
    def __init__(self, task: Any, sampler: str, error: UnsuitableTaskError) -> None:
        self.task, self.error = task, error
        self.record = {"format_version": RECORD_VERSION, "status": "stock", "selector": sampler, "reason": str(error)}

    def warn(self) -> None:
        name, sampler = self.task.config.task, self.record["selector"]
        log.warning(f"{name}: {sampler} has no effect on this task, which keeps lm-eval's own prompts. {self.error}")

    @contextmanager
    def bound(self) -> Iterator[None]:
        """The harness stops on a pool that is too small, which must not sink the rest of a suite."""
        task, asked = self.task, self.task.get_config("num_fewshot") or 0
        with ExitStack() as changes:
            if named := named_sampler(task):
                changes.enter_context(replaced(named, "warned", True))
            if hasattr(task, "sampler"):
                draws_one_spare = task.fewshot_cfg.split == task.config.test_split
                if (available := max(0, len(stock_pool(task)) - draws_one_spare)) < asked:
                    log.warning(f"{task.config.task}: the pool allows {available} shots, not {asked}.")
                    changes.enter_context(replaced(task.config, "num_fewshot", available))
            yield
