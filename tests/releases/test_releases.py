"""Each release's program, run by today's code on the files that the release stored."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

quick_harness = runpy.run_path(str(Path(__file__).parents[1] / "quick_harness.py"))["quick_harness"]

RELEASES = [file.parent for file in sorted(Path(__file__).parent.glob("*/expected.json"))]
STEPS = [
    pytest.param(release, step, id=f"{release.name}-{step}")
    for release in RELEASES
    for step in json.loads((release / "expected.json").read_bytes())
]
# CEIL's loss was wrong until 0.3.0, so it trains anew. Its checkpoints keep their shots (`stored_checkpoints`).
CORRECTED = ("4ba0941/every_selector.ceil(", "4ba0941/stored_cache.trained_again")


def assert_kept(got, expected, where):
    """A mapping may have gained keys, and a number may be rounded otherwise on this CPU."""
    if where.startswith(CORRECTED):
        assert got != expected, where
    elif isinstance(expected, dict):
        for key, value in expected.items():
            assert key in got, f"{where} has lost {key}"
            assert_kept(got[key], value, f"{where}.{key}")
    elif isinstance(expected, list) and any(isinstance(value, dict | list | float) for value in expected):
        assert len(got) == len(expected), where
        for place, value in enumerate(expected):
            assert_kept(got[place], value, f"{where}[{place}]")
    else:
        assert got == (pytest.approx(expected, rel=1e-3, abs=1e-3) if isinstance(expected, float) else expected), where


@pytest.mark.parametrize(("release", "step"), STEPS)
def test_a_step_gets_what_the_release_gave(release, step, request, tmp_path, monkeypatch, empty_cache):
    if step.endswith("_on_real_data"):
        monkeypatch.setenv("ICL_SELECTORS_DATA", str(request.getfixturevalue("data_dir")))
    monkeypatch.syspath_prepend(release)
    monkeypatch.chdir(shutil.copytree(release / "stored", tmp_path / "stored"))
    with quick_harness():
        got = runpy.run_path(str(release / "program.py"))["STEPS"][step]()
    expected = json.loads((release / "expected.json").read_bytes())[step]
    assert_kept(json.loads(json.dumps(got)), expected, f"{release.name}/{step}")
