import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """One cache for all the workers, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_SELECTORS_CACHE", str(folder))
        patch.delenv("ICL_SELECTORS_DATA", raising=False)
        yield folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ICL_SELECTORS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data_dir():
    if not DATA.is_dir():
        pytest.skip(f"the real data is not at {DATA}")
    return DATA


@pytest.fixture(scope="session")
def real_rows(data_dir):
    def read(name, split="train"):
        with gzip.open(data_dir / name / f"{split}.jsonl.gz", "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read


@pytest.fixture(scope="session")
def command():
    """Runs an installed command, such as lm_eval, and gives the finished process."""

    def run(name, *arguments, ok=True, env=None, cwd=None):
        executable = Path(sys.executable).with_name(name)
        done = subprocess.run(
            [executable, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd
        )
        assert (done.returncode == 0) == ok, done.stderr[-4000:]
        return done

    return run


@pytest.fixture
def warnings_logged():
    """Our warnings as text. lm-eval's logger does not propagate to caplog."""
    import logging

    from icl_selectors.errors import log

    class Collect(logging.Handler):
        def emit(self, record):
            messages.append(record.getMessage())

    messages, handler = [], Collect(logging.WARNING)
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)
