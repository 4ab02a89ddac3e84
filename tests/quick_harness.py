"""For tests that run lm-eval's command in their own process. They load this file with `runpy`."""

import logging
from contextlib import contextmanager
from pathlib import Path

import pytest

# As sitecustomize.py, this hides lm-eval's own tasks from a process that does not need them.
HIDE_SHIPPED = """
from pathlib import Path
glob = Path.glob
Path.glob = lambda folder, *a, **kw: iter(()) if folder.parts[-2:] == ("lm_eval", "tasks") else glob(folder, *a, **kw)
"""


@contextmanager
def quick_harness():
    """lm-eval without the seconds that it spends on indexing its own 14,000 tasks and on `pip list`."""
    import lm_eval.evaluator
    import lm_eval.tasks
    import lm_eval.utils
    from lm_eval.tasks._index import TaskIndex

    shipped, yaml_files = Path(lm_eval.tasks.__file__).parent, TaskIndex._iter_yaml_files
    log = logging.getLogger("lm_eval")
    level = log.level
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            TaskIndex, "_iter_yaml_files", staticmethod(lambda root: () if root == shipped else yaml_files(root))
        )
        patch.setattr(lm_eval.evaluator, "add_env_info", lambda _results: None)
        patch.setattr(lm_eval.utils, "_LOGGING_CONFIGURED", True)  # or later tests would inherit the command's log
        try:
            yield patch
        finally:
            log.setLevel(level)
