"""The least that a run costs: five docs of `icl_demo` with the `dummy` model, beside stock lm-eval."""

import argparse
import os
import subprocess
import sys

from common import cold_cache, row, table

from icl_selectors.harness.patching.patches import TASK_CONFIGS

COMMAND = [sys.executable, "-m", "lm_eval", "--model", "dummy", "--tasks", "icl_demo", "--limit", "5"]


def cpu_seconds(*arguments: str, **environment: str) -> float:
    """Of the command and of the processes that it starts."""
    before = os.times()
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="stock and the second run take turns; the best counts")
    options = parser.parse_args()
    with cold_cache():
        first = cpu_seconds("--fewshot_sampler", "bm25")
        rounds = [
            (
                cpu_seconds("--include_path", str(TASK_CONFIGS), ICL_SELECTORS_NO_HOOK="1"),
                cpu_seconds("--fewshot_sampler", "bm25"),
            )
            for _ in range(options.rounds)
        ]
    stock, second = map(min, zip(*rounds, strict=True))
    table("Command", "CPU time", "Speed-up")
    for title, seconds in {"Stock `lm_eval`": stock, "`bm25`, first run": first, "`bm25`, second run": second}.items():
        row(title, f"{seconds:.1f} s", f"{stock / seconds:.1f}x")


if __name__ == "__main__":
    main()
