import shlex
from types import SimpleNamespace

import pytest

from icl_selectors.cli import main


@pytest.fixture
def icl_select(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, ok=True):
        capsys.readouterr()
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == (0 if ok else 1), err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def encoder():
    return "sentence-transformers/all-MiniLM-L6-v2"
