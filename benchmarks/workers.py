"""`compare --workers 2` beside one process, at one thread each: the whole command by the clock, on two checkpoints."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import read_rows, row, table
from transformers import AutoModelForCausalLM, AutoTokenizer

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


def save_checkpoints(name: str, folder: Path) -> None:
    """Two of one size, as those of a training run are. The second's weights differ a little."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for step in (1, 2):
        for part in (model, tokenizer):
            part.save_pretrained(folder / f"checkpoint-{step}")
        next(model.parameters()).data.mul_(0.99)


def measure(folder: Path, workers: int, docs: int) -> tuple[float, dict[str, list[object]]]:
    """The seconds, with an empty cache, and each cell's prompts and log-likelihoods."""
    out = folder / f"{workers}-workers-{docs}-docs"
    command = [sys.executable, "-m", "icl_selectors.cli", "compare", "--models", f"{folder}/checkpoint-*"]
    command += ["--tasks", "icl_sst5", "--samplers", "random,bm25", "--num_fewshot", "8", "--limit", str(docs)]
    command += [
        "--device",
        "cpu",
        "--model_args",
        "dtype=float32",
        "--workers",
        str(workers),
        "--output_path",
        str(out),
    ]
    environment, started = os.environ | ONE_THREAD | {"ICL_SELECTORS_CACHE": f"{out}-cache"}, time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    samples = {file.parent.name: file.read_bytes().splitlines() for file in out.glob("cells/*/samples_*")}
    return seconds, {cell: list(map(json.loads, lines)) for cell, lines in samples.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--docs", type=int, default=200)
    args = parser.parse_args()
    read_rows("sst5", "train")  # or it says what is missing
    with tempfile.TemporaryDirectory() as temporary:
        save_checkpoints(args.model, folder := Path(temporary))
        # Two go first, so that whatever the first run leaves warm helps the other.
        (two, by_two), (one, by_one) = (measure(folder, workers, args.docs) for workers in (2, 1))
    table("Two checkpoints of", "Docs a cell", "One process (s)", "Two workers (s)", "Speed-up", "Equal samples")
    row(args.model, args.docs, f"{one:.0f}", f"{two:.0f}", f"{one / two:.2f}x", "yes" if by_one == by_two else "NO")
    sys.exit(by_one != by_two)
