"""A bfloat16 checkpoint on a CPU with default settings, beside `dtype=float32`, `hf` and llama.cpp."""

import argparse
import json
import runpy
import subprocess
import tempfile
from pathlib import Path

import torch
from back_end_runs import Docs, answer, load
from common import Run, alone, product_rate, row, table
from lm_eval.models.huggingface import HFLM
from workloads import PARSING, SENTIMENT, requests_by_doc

from icl_selectors.harness.hf_icl import HFICL
from icl_selectors.inference import widening

MODEL = "HuggingFaceTB/SmolLM2-135M"
ROOT = Path(__file__).parents[1]
WAYS = {  # the back end, its `dtype`, and the memory that it may spend on float32 copies
    "`hf-icl`, `dtype=float32`": (HFICL, "float32", 0),
    "`hf-icl`, default": (HFICL, "auto", widening.EXTRA_BYTES),
    "`hf-icl`, default, as for a large model": (HFICL, "auto", 1 << 20),
    "`hf`, `dtype=float32`": (HFLM, "float32", 0),
}


def measure(way: str, docs: Docs) -> Run:
    """The better of two runs."""
    back_end, dtype, widening.EXTRA_BYTES = WAYS[way]
    lm = load(back_end, MODEL, "cpu", dtype, batch_size=1 if len(docs[0]) > 1 else len(docs))
    return min((answer(lm, docs) for _ in range(2)), key=lambda run: run.seconds)


def llama_rate(program: Path, prompt_tokens: int) -> float:
    """Tokens a second at the best of its settings. It goes by the clock, so it needs an idle machine."""
    with tempfile.TemporaryDirectory() as folder:
        runpy.run_path(str(ROOT / "tests" / "serving" / "to_gguf.py"))["to_gguf"](MODEL, f"{folder}/model.gguf")
        command = [program, "-m", f"{folder}/model.gguf", "-t", str(torch.get_num_threads()), "-o", "json"]
        command += ["-p", str(prompt_tokens), "-n", "0", "-r", "2", "-fa", "0,1", "-ub", "128,512"]
        return max(max(each["samples_ts"]) for each in json.loads(subprocess.check_output(command)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", type=int, default=6)
    parser.add_argument("--llama_bench", type=Path, default=ROOT / ".venv-llama" / "bin" / "llama-bench")
    options = parser.parse_args()
    scored, generated = (requests_by_doc(workload, options.docs) for workload in (SENTIMENT, PARSING))
    lm = load(HFLM, MODEL, "cpu", "float32")
    tokens = sum(len(lm.tok_encode(doc[0].args[0])) for doc in scored)  # each choice is one token
    weights = sum(each.weight.numel() for each in lm.model.base_model.modules() if isinstance(each, torch.nn.Linear))
    most = product_rate(torch.device("cpu"), torch.float32) / (2 * weights)

    table(MODEL, f"{SENTIMENT.title}, tokens a second", "Of the product rate", PARSING.title, "Peak memory")
    for way in WAYS:
        scoring, generation = alone(measure, way, scored), alone(measure, way, generated)
        rate = tokens / scoring.seconds
        row(way, f"{rate:.0f}", f"{rate / most:.0%}", f"{generation.seconds:.1f} s", scoring.memory)
    if options.llama_bench.exists():
        rate = llama_rate(options.llama_bench, tokens // len(scored))
        row("llama.cpp, float32", f"{rate:.0f}", f"{rate / most:.0%}", "", "")
    else:
        row("llama.cpp", f"skipped: there is no {options.llama_bench}", "", "", "")


if __name__ == "__main__":
    main()
