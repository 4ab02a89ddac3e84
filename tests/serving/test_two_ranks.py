"""The real command on two CPU ranks, beside one process with a cache of its own."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch

OPTIONS = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "pool_size": 40, "anchors": 8, "candidates": 4}
OPTIONS |= {"epochs": 1, "max_tokens": 75}
DOCS = 5  # odd, so that the ranks' shares differ

# Everything enters the cache by a rename, so this notes each piece of work, whichever process does it.
WATCHER = """
import os, sys

def note(event, arguments):
    if event == "os.rename" and str(arguments[1]).startswith(os.environ["ICL_SELECTORS_CACHE"]):
        with open(os.environ["WRITES"], "a") as log:
            print(arguments[1], file=log)

sys.addaudithook(note)
"""


@pytest.fixture(scope="module")
def launch(command, tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    env = {"ICL_SELECTORS_CACHE": folder / "cache", "WRITES": folder / "writes"}
    command(
        *("torchrun", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"),  # on a free port
        *("-m", "lm_eval", "--model", "hf-icl", "--model_args", f"pretrained={tiny_llama}", "--device", "cpu"),
        *("--tasks", "icl_demo", "--limit", DOCS, "--log_samples", "--output_path", folder / "out"),
        *("--fewshot_sampler", "epr", "--fewshot_sampler_args", *(f"{key}={value}" for key, value in OPTIONS.items())),
        env=env | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        quick=True,
        at_start=WATCHER,
    )
    return folder


def test_each_doc_gets_the_shots_and_the_answer_of_one_process(launch, demo, tiny_llama, empty_cache, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # as in the ranks, so that training rounds alike
    sampler = {"fewshot_sampler": "epr", "fewshot_sampler_args": OPTIONS | {"device": "cpu"}}
    record, expected = demo("hf-icl", {"pretrained": tiny_llama}, limit=DOCS, **sampler)

    (results,), (log,) = launch.rglob("results_*.json"), launch.rglob("samples_*.jsonl")
    samples = [json.loads(line) for line in log.read_text().splitlines()]
    assert [sample["doc_id"] for sample in samples] == [0, 2, 4, 1, 3]  # the first rank's, then the second's
    for sample in samples:
        alone = expected[sample["doc_id"]]
        for part in ("fewshot", "prompt_hash", "filtered_resps"):  # in `resps`, lm-eval pads the shorter share
            assert sample[part] == alone[part]
    launched = json.loads(results.read_text())["fewshot_sampler"]["icl_demo"]
    assert launched["docs_trimmed"] == record["docs_trimmed"] > 0
    assert launched["mean_shots"] == record["mean_shots"]


@pytest.mark.parametrize("kind", ["vectors", "scores", "checkpoints"])
def test_the_ranks_encode_score_and_train_once_between_them(launch, kind):
    writes = Counter(map(Path, (launch / "writes").read_text().splitlines()))
    counts = sorted(times for path, times in writes.items() if path.parent.name == kind)
    assert set(counts[:-1] if kind == "scores" else counts) == {1}  # the unfinished anchors' entry is rewritten
    assert sum(path.parent.name == "checkpoints" for path in writes) == 1
