"""`hf-icl` against `hf` on the card."""

import copy
import gc
from contextlib import contextmanager

import accelerate
import numpy as np
import peft
import pytest
import torch
from lm_eval.models.huggingface import HFLM

from icl_selectors.harness.hf_icl import HFICL

from ..inference.tiny_models import (
    WAYS,
    WINDOW,
    BackEnds,
    choice_pairs,
    related_prompts,
    text,
    tiny_back_ends,
    tiny_model,
    tiny_tokenizer,
)
from . import simulated

# The simulation is slow. It has one family for each way, fewer prompts, and `hf` on the CPU.
FAMILIES = ["llama", "gemma2", "bloom"] if simulated.IN_USE else list(WAYS)
PROMPTS = 4 if simulated.IN_USE else 12


def back_ends(model, card):
    pair = BackEnds(copy.deepcopy(model).to(card), tiny_tokenizer(), max_length=WINDOW)
    if simulated.IN_USE:
        pair.stock = HFLM(model, tokenizer=tiny_tokenizer(), max_length=WINDOW)
    return pair


def assert_same_results(pair):
    pair.assert_same_scores(choice_pairs(PROMPTS))
    assert any(pair.assert_same_texts(related_prompts(PROMPTS), max_gen_toks=PROMPTS))


@pytest.mark.parametrize("kind", FAMILIES)
def test_both_kinds_of_request_in_float32(card, kind):
    pair = back_ends(tiny_model(kind), card)
    assert_same_results(pair)
    assert pair.way == WAYS[kind]


@pytest.mark.parametrize("dtype", [torch.bfloat16] if simulated.IN_USE else [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kind", FAMILIES[:1] if simulated.IN_USE else FAMILIES)
def test_half_precision_is_as_near_to_float32_as_hf_is(card, kind, dtype):
    pair, pairs = back_ends(tiny_model(kind).to(dtype), card), choice_pairs(PROMPTS)
    rounded = pair.run("loglikelihood", pairs)
    assert pair.way == WAYS[kind]
    prompts = [(prompt, {"max_gen_toks": PROMPTS}) for prompt in related_prompts(PROMPTS)]
    assert any(pair.fast.generate_until(pair.requests("generate_until", prompts), True))
    pair.stock.model.float()
    exact = np.array(pair.stock.loglikelihood(pair.requests("loglikelihood", pairs), True))[:, 0]
    fast, stock = (np.abs(np.array(scores)[:, 0] - exact).mean() for scores in rounded)
    assert fast < 2 * stock


@pytest.mark.skipif(simulated.IN_USE, reason="the simulation has one model for the tree way")
def test_an_adapter(card):
    adapter = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    pair = back_ends(peft.get_peft_model(tiny_model("llama"), adapter), card)
    assert_same_results(pair)
    assert pair.way == "tree"


@pytest.mark.skipif(simulated.IN_USE, reason="lm-eval spreads a model only over real cards")
@pytest.mark.parametrize("kind", ["gemma3_text", "qwen3_5_text"])
def test_parallelize_with_weights_offloaded_to_the_host(card, kind, tmp_path):
    pair = tiny_back_ends(kind, to=card)
    pair.stock.model.save_pretrained(tmp_path)
    memory = {"max_memory_per_gpu": 70_000, "max_cpu_memory": 10**9, "use_kernels": False}
    pair.fast = HFICL(str(tmp_path), tokenizer=tiny_tokenizer(), device=card, parallelize=True, **memory)
    assert {0, "cpu"} <= set(pair.fast.model.hf_device_map.values())
    assert_same_results(pair)
    assert pair.way == WAYS[kind]


def test_layers_that_run_on_different_devices(card):
    """The CPU stands in for a second card."""
    pair, spread = back_ends(tiny_model("llama"), card), tiny_model("llama")
    first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.2"], f"{card}:0")
    second = dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "cpu")
    accelerate.dispatch_model(spread, first | second, main_device="cpu")
    assert {weight.device.type for weight in spread.parameters()} == {card, "cpu"}
    pair.fast = HFICL(spread, tokenizer=tiny_tokenizer())
    assert_same_results(pair)
    assert pair.way == "tree"


@contextmanager
def only_spare(size):
    """Torch's allocator refuses anything beyond this many more bytes, as it does on a full card."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.skipif(simulated.IN_USE, reason="the simulated device has no allocator")
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_5_text"])
def test_a_real_out_of_memory_error_shrinks_the_batch_and_loses_nothing(card, kind, caplog):
    pair = tiny_back_ends(kind, {"intermediate_size": 16384, "initializer_range": 0.05}, to=card)
    prompts = [text(120, seed) for seed in range(64)]
    pair.assert_same_scores([("cd", "e")])  # the matrix library takes its working memory
    with only_spare(200 << 20):  # one activation of a full batch is 500 MB
        pair.assert_same_scores([(prompt, choice) for prompt in prompts for choice in ("cd", "ef")])
        assert "Out of memory" in caplog.text
        caplog.clear()
        pair.assert_same_texts(prompts, max_gen_toks=3)
        assert "Out of memory" in caplog.text
    assert pair.way == WAYS[kind]
