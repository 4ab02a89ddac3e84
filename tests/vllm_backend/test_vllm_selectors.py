"""`--model vllm` with the flag, on real engines. They are slow to start, so most tests share one."""

import json
from contextlib import suppress
from types import SimpleNamespace

import pytest

pytest.importorskip("vllm", reason="vLLM is not installed")

import psutil
from lm_eval.models.vllm_causallms import VLLM
from lm_eval.tasks import TaskManager

from icl_selectors import FitContext, make_selector, simple_evaluate
from icl_selectors.encoding import encoder as encoders
from icl_selectors.harness.models.scorer import LMScorer
from icl_selectors.harness.patching.patches import TASK_CONFIGS
from icl_selectors.selectors.registry import selector_class, selector_names

LLAMA = "HuggingFaceTB/SmolLM2-135M"
TINY = {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "epochs": 1, "train_rows": 8}
TINY |= {"anchors": 4, "candidates": 2, "subset_size": 2}


def evaluate(model, selector, pool_size=24, **arguments):
    known = selector_class(selector).options_type.model_fields
    options = {name: value for name, value in TINY.items() if name in known} | {"pool_size": pool_size}
    if selector in ("t5", "ttf", "ttf-mlsm"):
        options["encoder"] = "google-t5/t5-small"
    results = simple_evaluate(
        model,
        tasks=["icl_demo"],
        task_manager=TaskManager(include_path=TASK_CONFIGS, include_defaults=False),
        fewshot_sampler=selector,
        fewshot_sampler_args=options,
        **{"limit": 2, "bootstrap_iters": 0} | arguments,
    )
    return results["fewshot_sampler"]["icl_demo"], results["samples"]["icl_demo"]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(process, recursive):
    """Each with its command line. One that has ended but has not been waited for has none, and holds no memory."""
    for child in process.children(recursive):
        with suppress(psutil.NoSuchProcess):
            if is_alive(child):
                yield child, " ".join(child.cmdline())


@pytest.fixture(scope="module")
def first_run(small_engine, tmp_path_factory):
    """CEIL with `model="vllm"`, and what could be seen on the way. The calls are watched, and all go through."""
    cache = tmp_path_factory.mktemp("cache")
    seen = SimpleNamespace(calls=[], engines=[], survivors=[])
    start, score, release = VLLM.__init__, LMScorer.loglikelihoods, LMScorer.release

    def watched_score(scorer, requests):
        seen.calls.append((requests, score(scorer, requests)))
        return seen.calls[-1][1]

    def watched_release(scorer):
        children = [each for each, command in descendants(psutil.Process(), False) if "models.scorer" in command]
        if not children:  # a run releases its scorers once more when selection is over
            return
        (child,) = children
        engine = [each for each, command in descendants(child, True) if "resource_tracker" not in command]
        release(scorer)
        seen.engines.append(engine)
        seen.survivors += filter(is_alive, [child, *engine])

    def watched_start(lm, *args, **kwargs):
        seen.lm, seen.cached_at_start = lm, set(cache.rglob("*"))
        seen.encoders_at_start = encoders.loaded.cache_info().currsize
        start(lm, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_SELECTORS_CACHE", str(cache))
        patch.setattr(VLLM, "__init__", watched_start)
        patch.setattr(LMScorer, "loglikelihoods", watched_score)
        patch.setattr(LMScorer, "release", watched_release)
        seen.record, _ = evaluate("vllm", "ceil", model_args={"pretrained": LLAMA, **small_engine})
    seen.cached_at_end = set(cache.rglob("*"))
    yield seen
    seen.lm.model.llm_engine.engine_core.shutdown()


def test_selection_is_over_before_the_engine_starts(first_run):
    assert any(path.parent.name == "selections" for path in first_run.cached_at_start)
    assert first_run.cached_at_end == first_run.cached_at_start
    assert first_run.encoders_at_start == 0


def test_each_scoring_engine_gets_one_call_and_has_ended_before_training(first_run):
    assert [len(requests) for requests, _ in first_run.calls] == [8, 3, 8]  # for EPR, CEIL's scale, and CEIL
    assert [bool(processes) for processes in first_run.engines] == [True] * 3
    assert first_run.survivors == []
    assert first_run.record["scorer"]["model"] == "vllm"


def test_training_gets_the_scores_that_hf_gives(first_run, tolerance):
    reference = LMScorer("hf", {"pretrained": LLAMA, "dtype": "float32"}, "cpu")
    for requests, scores in first_run.calls:
        assert scores == pytest.approx(reference.loglikelihoods(requests), abs=tolerance)


# `mdl` needs choices, and `replay` selects nothing.
@pytest.mark.parametrize("selector", [name for name in selector_names() if name not in ("mdl", "replay")])
def test_every_selector_puts_its_shots_in_the_prompt(first_run, selector):
    record, samples = evaluate(first_run.lm, selector)
    assert (record["selector"], record["mean_shots"], len(samples)) == (selector, 4, 2)
    for sample in samples:
        shots = zip(sample["fewshot_details"]["inputs"], sample["fewshot_details"]["outputs"], strict=True)
        lines = [*map("\t".join, shots), sample["doc"]["request"] + "\t"]
        assert sample["arguments"][0][0] == "\n".join(lines)
        assert sample["resps"][0][0].strip()


def test_mdl_picks_the_shots_that_it_picks_with_hf(small_engine, requests_pool, minilm, tolerance):
    labels = sorted({row.output for row in requests_pool})[:3]
    rows = [row for row in requests_pool if row.output in labels]
    queries, pool = [row.input for row in rows[:3]], rows[3:]

    def picks(scorer):
        selector = make_selector("mdl", encoder=minilm, candidates=6, sets=3).fit(pool, FitContext(scorer=scorer))
        return selector.select(queries, k=2)

    found = picks(LMScorer("vllm", {"pretrained": LLAMA, **small_engine}))
    expected = picks(LMScorer("hf", {"pretrained": LLAMA, "dtype": "float32"}, "cpu"))
    assert [one.ids for one in found] == [one.ids for one in expected]
    assert [one.scores[0] for one in found] == pytest.approx([one.scores[0] for one in expected], abs=tolerance)


def test_shots_fill_max_model_len(first_run):
    record, samples = evaluate(first_run.lm, "bm25", pool_size=100, num_fewshot=60)
    assert (record["token_limit"], record["docs_trimmed"]) == (511, 2)
    for sample in samples:
        prompt, settings = sample["arguments"][0]
        assert 512 - 32 < len(first_run.lm.tok_encode(prompt)) + settings["max_gen_toks"] < 512


def test_the_command_runs_gpt_neo(command, small_engine, tmp_path):
    model_args = small_engine | {"pretrained": "EleutherAI/gpt-neo-125m", "max_model_len": 384}
    command(
        *("lm_eval", "--model", "vllm-icl", "--model_args", *(f"{name}={value}" for name, value in model_args.items())),
        *("--tasks", "icl_demo", "--limit", 4, "--num_fewshot", 40, "--batch_size", "auto", "--output_path", tmp_path),
        *("--fewshot_sampler", "mlsm", "--fewshot_sampler_args", f"encoder={TINY['encoder']}"),
    )
    results = json.loads(next(tmp_path.rglob("results_*.json")).read_text())
    record = results["fewshot_sampler"]["icl_demo"]
    assert (record["selector"], record["token_limit"], record["docs_trimmed"]) == ("mlsm", 383, 4)
    assert results["results"]["icl_demo"]["exact_match,none"] > 0
