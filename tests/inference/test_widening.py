"""A 16-bit checkpoint with default settings, on a CPU that only emulates its type."""

import pytest
import torch
from lm_eval.models.huggingface import HFLM

from icl_selectors.harness.hf_icl import HFICL
from icl_selectors.inference import widening

from .tiny_models import WAYS, WINDOW, choice_pairs, related_prompts, tiny_back_ends, tiny_model, tiny_tokenizer


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Saves a family's model in 16 bits, and gives what loads it."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)

    def save(kind, dtype=torch.bfloat16):
        tiny_model(kind).to(dtype).save_pretrained(tmp_path)
        common = {"tokenizer": tiny_tokenizer(), "device": "cpu", "max_length": WINDOW}
        return lambda back_end, **more: back_end(str(tmp_path), **common, **more)

    return save


def weight_bytes(lm):
    return sum(weight.nbytes for weight in lm.model.parameters())


def assert_same_as_float32(load, fast):
    pair = tiny_back_ends()
    pair.fast, pair.stock = fast, load(HFLM)
    pair.stock.model.float()
    pair.assert_same_scores(choice_pairs(2))
    pair.assert_same_texts(related_prompts(2), max_gen_toks=4)
    pair.assert_same_texts(related_prompts(1), max_gen_toks=4, repetition_penalty=1.5)  # on the stock path
    assert fast.get_model_info()["model_dtype"] == torch.float32
    return pair


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kind", ["gpt_neo", "gemma3_text"])
def test_a_small_model_gives_the_results_of_float32(checkpoint, kind, dtype):
    load = checkpoint(kind, dtype)
    assert assert_same_as_float32(load, load(HFICL)).way == WAYS[kind]


@pytest.mark.parametrize(("kind", "spare"), [("llama", 0), ("gemma3_text", 0), *((kind, 6000) for kind in WAYS)])
def test_a_large_model_does_too_and_keeps_its_size(checkpoint, kind, spare, monkeypatch):
    monkeypatch.setattr(widening, "EXTRA_BYTES", spare)
    monkeypatch.setattr(widening, "SLICE", 500)
    load = checkpoint(kind)
    fast = load(HFICL)
    assert assert_same_as_float32(load, fast).way == WAYS[kind] or WAYS[kind] == "reader"
    assert weight_bytes(fast) <= weight_bytes(load(HFLM)) + spare < 2 * weight_bytes(load(HFLM))


def test_a_named_precision_and_a_native_one_are_kept(checkpoint, monkeypatch):
    load = checkpoint("llama")
    assert load(HFICL, dtype="bfloat16").get_model_info()["model_dtype"] == torch.bfloat16
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert load(HFICL).get_model_info()["model_dtype"] == torch.bfloat16
