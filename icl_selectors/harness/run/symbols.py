"""`labels=abstract`: the doc's own choices and gold answer become the symbols that its shots show."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from icl_selectors.errors import log
from icl_selectors.harness.patching.compat import replaced
from icl_selectors.harness.tasks.queries import probes
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.labels import Relabelling


@contextmanager
def choices_as_symbols(rows: TaskRows, relabelling: Relabelling) -> Iterator[None]:
    task = rows.task

    def symbols(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(symbols, value))
        is_index = isinstance(value, int) and task.config.doc_to_choice is not None
        return value if is_index else relabelling.symbols.get(str(value), value)

    with ExitStack() as changes:
        if relabelling.symbols:
            _warn_of_named_labels(rows, list(relabelling.symbols))
            for name in ("doc_to_choice", "doc_to_target"):
                stock = getattr(task, name)
                changes.enter_context(replaced(task, name, lambda *args, stock=stock: symbols(stock(*args))))
        yield


def _warn_of_named_labels(rows: TaskRows, labels: list[str]) -> None:
    prompts = [query.description + query.shown for query in probes(rows.queries)]
    patterns = {label: re.compile(rf"(?<!\w){re.escape(label.strip())}(?!\w)", re.IGNORECASE) for label in labels}
    if len(named := [label for label, pattern in patterns.items() if all(map(pattern.search, prompts))]) > 1:
        log.warning(f"{rows.task.config.task}: the task's own wording still names the labels {', '.join(named)}.")
