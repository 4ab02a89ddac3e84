"""What the benchmarks share: the data, the hardware's name, and measuring one call in a process of its own."""

import gzip
import json
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

OPENICL_PYTHON = Path(__file__).parents[1] / ".venv-openicl" / "bin" / "python"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    results: Any = None

    @property
    def memory(self) -> str:
        return f"{self.peak_bytes / 1e9:.2f} GB"


def read_rows(name: str, split: str) -> list[dict[str, Any]]:
    plain = Path(os.environ.get("ICL_SELECTORS_DATA", "")) / name / f"{split}.jsonl"
    if not plain.exists() and not (packed := plain.with_suffix(".jsonl.gz")).exists():
        sys.exit(f"Set ICL_SELECTORS_DATA to a folder that has {name}/{split}.jsonl[.gz].")
    content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
    return [json.loads(line) for line in content.splitlines()]


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def hardware() -> str:
    cpu = getattr(torch.cpu, "get_capabilities", dict)().get("cpu_name", platform.machine())
    native = ", native bfloat16" if torch.cpu._is_avx512_bf16_supported() else ""
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{cpu} ({vectors}{native}), {threads} threads, {gpu}, torch {torch.__version__}"


def timed(work: Callable[[], Any], device: str = "cpu") -> Run:
    """The peak is the GPU's where one is used, and else the process's.

    On one thread of a CPU the clock is CPU time, subprocesses included, which other programs hardly disturb.
    """
    if copies := sys.modules.get("icl_selectors.copies.lookalikes"):  # the last release has no such module
        copies.indexed.cache_clear()  # or a second try would be spared the search for copies
    clock = _cpu_seconds if device == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    started = clock()
    results = work()
    seconds = clock() - started
    if device.startswith("cuda"):
        return Run(seconds, torch.cuda.max_memory_allocated(device), results)
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, results)


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in bare matrix products, in the shape of a small model's largest layer."""
    rows = 1024 if device.type == "cpu" else 32768
    states, weight = (torch.randn(size, 768, device=device).to(dtype) for size in (rows, 3072))

    def multiply(times: int) -> float:
        for _ in range(times):
            product = torch.nn.functional.linear(states, weight)
        return product[0, 0].item()  # waits for a GPU

    multiply(2)
    return 50 * 2 * rows * weight.numel() / timed(lambda: multiply(50)).seconds


def alone(measure: Callable[..., Run], *arguments: Any) -> Run:
    """In a process of its own, so that the peak is this run's. The fork server spares it the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["icl_selectors.harness.hf_icl"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(measure, *arguments).result()


@contextmanager
def cold_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ICL_SELECTORS_CACHE"] = folder
        yield Path(folder)


def openicl(retriever: str, pool: list[str], queries: list[str]) -> Run:
    if not OPENICL_PYTHON.exists():
        sys.exit("OpenICL is not installed. Run: make .venv-openicl/installed")
    job = json.dumps({"retriever": retriever, "pool": pool, "queries": queries})
    done = subprocess.run(
        [OPENICL_PYTHON, Path(__file__).with_name("openicl_peer.py")], input=job, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"OpenICL failed:\n{done.stderr[-2000:]}")
    return Run(*json.loads(done.stdout.splitlines()[-1]))


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
