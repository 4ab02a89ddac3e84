"""`hf-icl` against stock `hf` at its best batch size: python benchmarks/backend.py [--docs N] [--device D]."""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from common import Run, alone, default_device, read_rows, table, timed
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from icl_selectors import Example, make_selector
from icl_selectors.harness.hf_icl import HFICL

BATCH_SIZES = (1, 4, 8, 16, 32, 64)
GPU_SCALE = 16  # times as many documents, in the probe and by default in the run
GENERATION = {"until": ["\n"], "max_gen_toks": 96, "do_sample": False}
SENTIMENTS = ("terrible", "bad", "OK", "good", "great")


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    choices: tuple[str, ...] = ()  # none: the answer is generated


@dataclass(frozen=True)
class Workload:
    title: str
    dataset: str
    shots: int
    read: Callable[[dict[str, Any]], Question]
    template: str
    sequences_a_doc: int = 1  # as `hf` runs them: it merges one-token choices
    probe_docs: int = 8
    doc_scale: int = 1  # short prompts need more documents for a steady time


def multiple_choice(row: dict[str, Any]) -> Question:
    labels, texts = row["choices"]["label"], row["choices"]["text"]
    return Question(row["question"], " " + texts[labels.index(row["answerKey"])], tuple(f" {text}" for text in texts))


def sentiment(row: dict[str, Any]) -> Question:
    return Question(row["text"], " " + SENTIMENTS[row["label"]], tuple(f" {word}" for word in SENTIMENTS))


WORKLOADS = (
    Workload("20-shot CommonsenseQA", "cmsqa", 20, multiple_choice, "{}", sequences_a_doc=5, probe_docs=2),
    Workload("8-shot MTOP", "mtop", 8, lambda row: Question(row["question"], row["logical_form"]), "{}\t"),
    Workload("8-shot GeoQuery", "geoquery", 8, lambda row: Question(row["nl"], row["prolog"]), "{}\t"),
    Workload("8-shot SST-5", "sst5", 8, sentiment, "{} It is"),
    Workload(
        "0-shot CommonsenseQA", "cmsqa", 0, multiple_choice, "Question: {}\nAnswer:", sequences_a_doc=5, doc_scale=4
    ),
)


def read_split(workload: Workload, split: str) -> list[Question]:
    return [workload.read(row) for row in read_rows(workload.dataset, split)]


def requests_by_doc(workload: Workload, docs: int) -> list[list[Instance]]:
    questions = read_split(workload, "validation")
    questions = random.Random(0).sample(questions, min(docs, len(questions)))
    prompts = [workload.template.format(question.text) for question in questions]
    if workload.shots:
        pool = read_split(workload, "train")
        selector = make_selector("bm25").fit([Example(input=shot.text, output=shot.answer) for shot in pool])
        for number, selection in enumerate(selector.select([each.text for each in questions], k=workload.shots)):
            for shot in (pool[row] for row in selection.ids):  # the best ends up next to the question
                prompts[number] = f"{workload.template.format(shot.text)}{shot.answer}\n{prompts[number]}"
    return [
        [Instance("loglikelihood", {}, (prompt, choice), 0) for choice in question.choices]
        or [Instance("generate_until", {}, (prompt, GENERATION), 0)]
        for prompt, question in zip(prompts, questions, strict=True)
    ]


def measure(back_end: type[HFLM], model_arguments: dict[str, Any], requests: list[Instance]) -> Run:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lm = back_end(**model_arguments)
    # Pages the weights in and starts the kernels.
    lm.generate_until([Instance("generate_until", {}, ("Warm up", {"max_gen_toks": 2}), 0)], disable_tqdm=True)
    return timed(lambda: getattr(lm, requests[0].request_type)(requests, disable_tqdm=True), str(lm.device))


def measure_alone(back_end: type[HFLM], model_arguments: dict[str, Any], docs: list[list[Instance]]) -> Run:
    return alone(measure, back_end, model_arguments, [each for doc in docs for each in doc])


def best_stock_run(
    model_arguments: dict[str, Any], docs: list[list[Instance]], probe_docs: int, sequences_a_doc: int
) -> tuple[int, Run]:
    probe = docs[:probe_docs]
    runs: dict[int, Run] = {}
    for size in BATCH_SIZES:
        if size > len(probe) * sequences_a_doc:
            break
        try:
            runs[size] = measure_alone(HFLM, model_arguments | {"batch_size": size}, probe)
        except torch.OutOfMemoryError:
            if not runs:
                raise
            break
        if runs[size].seconds > 1.1 * min(run.seconds for run in runs.values()):
            break
    best = min(runs, key=lambda size: runs[size].seconds)
    if len(probe) == len(docs):
        return best, runs[best]
    return best, measure_alone(HFLM, model_arguments | {"batch_size": best}, docs)


def agreement(stock: list[Any], fast: list[Any]) -> str:
    pairs = list(zip(stock, fast, strict=True))
    if isinstance(stock[0], str):
        return f"{sum(first == second for first, second in pairs)} of {len(pairs)} texts identical"
    return f"log-likelihoods within {max(abs(first[0] - second[0]) for first, second in pairs):.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", type=int, help="documents a task (default: 8 on a CPU, 256 on a GPU)")
    parser.add_argument("--device", default=default_device())
    parser.add_argument("--model", default="EleutherAI/gpt-neo-125m")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose title has this text")
    options = parser.parse_args()
    if options.docs is not None and options.docs < 1:
        parser.error("--docs must be at least 1")
    on_cpu = options.device == "cpu"
    count = options.docs or (8 if on_cpu else 16 * GPU_SCALE)
    model_arguments = {"pretrained": options.model, "device": options.device, "dtype": options.dtype}

    title = f"{options.model} in {options.dtype}"
    table(title, "Docs", "`hf` (best batch size)", "`hf-icl`", "Ratio", "Peak memory, `hf` / `hf-icl`", "Agreement")
    for workload in WORKLOADS:
        if options.only.lower() not in workload.title.lower():
            continue
        docs = requests_by_doc(workload, count * workload.doc_scale)
        probe_docs = workload.probe_docs * (max(1, count // 32) if on_cpu else GPU_SCALE)
        batch_size, stock = best_stock_run(model_arguments, docs, probe_docs, workload.sequences_a_doc)
        fast = measure_alone(HFICL, model_arguments, docs)
        print(
            f"| {workload.title} | {len(docs)} | {stock.seconds:.1f} s ({batch_size}) | {fast.seconds:.1f} s "
            f"| {stock.seconds / fast.seconds:.1f}x | {stock.peak_bytes / 1e9:.2f} / {fast.peak_bytes / 1e9:.2f} GB "
            f"| {agreement(stock.results, fast.results)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
