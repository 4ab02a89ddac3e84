"""hf-icl against stock hf on small random models, where every edge is cheap to reach."""

import random
from unittest.mock import Mock

import peft
import pytest
import torch

from icl_selectors.errors import SelectorError
from icl_selectors.harness.hf_icl import would_gain
from icl_selectors.inference import generation, scoring
from icl_selectors.inference.architectures import as_decoder

architectures = pytest.mark.parametrize("kind", ["gpt2", "gpt_neo", "llama"])
batchings = pytest.mark.parametrize(
    "limits",
    [
        pytest.param({}, id="cpu"),
        pytest.param({"tokens": 20, "logit_rows": 5, "sequences": 3, "draft_odds": 0.0}, id="cramped"),
        pytest.param({"tokens": 8192, "draft_odds": 0.05, "padded_attention": True}, id="as-on-a-gpu"),
        pytest.param({"tokens": 100, "sequences": 7, "padded_attention": True}, id="as-on-a-small-gpu"),
    ],
)


def text(length, seed=0):
    return "".join(random.Random(f"{length} {seed}").choices("cdefgh", k=length))


def related_prompts(count):
    """Some equal, some prefixes of others, some sharing a long or a short start, some beyond the context limit."""
    rng = random.Random(count)
    starts = ["", text(3), text(40), text(90), text(150)]
    return [rng.choice(starts) + text(rng.choice([1, 2, 9, 70]), rng.randrange(3)) for _ in range(count)]


def count_tokens(monkeypatch, module, fail=lambda passes: False):
    """Records how many tokens each forward pass takes."""
    passes, real = [], module.final_states

    def counted(decoder, tokens, *args, **kwargs):
        passes.append(len(tokens))
        if fail(passes):
            raise torch.OutOfMemoryError
        return real(decoder, tokens, *args, **kwargs)

    monkeypatch.setattr(module, "final_states", counted)
    return passes


@architectures
@batchings
def test_scores_match(tiny, kind, limits):
    choices = ["c", "d", "cd", "cde", " " + text(20)]
    pairs = [(prompt, choice) for prompt in ["", "c ", *related_prompts(16)] for choice in choices]
    scores = tiny(kind, limits=limits).assert_same_scores(pairs)
    assert len(scores) == len(pairs)


@architectures
@batchings
def test_texts_match(tiny, kind, limits):
    assert any(tiny(kind, limits=limits).assert_same_texts(related_prompts(14), until=["\n"], max_gen_toks=14))


@architectures
def test_greedy_continuations_are_flagged(tiny, kind):
    prompts = [text(8, seed) for seed in range(8)]
    pairs = [(prompt, token) for prompt in prompts for token in [*"abcdefgh \n", "ab", "a\n"]]
    assert {is_greedy for _, is_greedy in tiny(kind).assert_same_scores(pairs)} == {True, False}


@architectures
def test_context_limit(tiny, kind, caplog):
    pair = tiny(kind)
    pair.assert_same_scores([(text(n), text(m)) for n in range(156, 162) for m in (1, 2, 3)] + [("c", text(160))])
    pair.assert_same_texts([text(n) for n in range(152, 157)], max_gen_toks=6)
    assert "cut from the left" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        {"add_bos_token": True},
        {"add_bos_token": False},
        {"prefix_token_id": 1},
        {"max_length": 24},
        {"softmax_dtype": "float64"},
        {"think_end_token": "e"},
        {"think_end_token": 6},
    ],
    ids=str,
)
def test_model_arguments(tiny, arguments):
    pair, prompts = tiny("llama", **arguments), ["<s>cd", *related_prompts(5)]
    pair.assert_same_scores([(prompt, " ab") for prompt in ["", *prompts]])
    pair.assert_same_texts(prompts, max_gen_toks=12)


@pytest.mark.parametrize(
    "settings",
    [
        {"until": "c"},
        {"until": ["ee", "b", "h "]},
        {"until": ["<s>"]},
        {"until": [""]},
        {"max_gen_toks": 1},
        {"eos_token_id": [4, 7]},
        {"do_sample": False, "temperature": 0.7, "top_p": 0.9, "num_beams": 1},
    ],
    ids=str,
)
def test_generation_settings_on_the_fast_path(tiny, settings, caplog):
    tiny("llama").assert_same_texts(related_prompts(6), **{"max_gen_toks": 12} | settings)
    assert "stock hf path" not in caplog.text


def test_an_empty_prompt_generates_from_the_prefix_token(tiny):
    pair = tiny("llama", add_bos_token=False)
    (empty, prefixed) = pair.fast.generate_until(
        pair.requests("generate_until", [(prompt, {"max_gen_toks": 8}) for prompt in ("", "<s>")])
    )
    assert empty == prefixed != ""


@pytest.mark.parametrize("batch_size", [1, "auto"])
def test_rolling_log_likelihood(tiny, batch_size):
    pair = tiny(batch_size=batch_size, max_batch_size=2)
    fast, stock = pair.run("loglikelihood_rolling", [(text(n),) for n in (1, 159, 160, 400)])
    assert fast == pytest.approx(stock, abs=1e-3)
    assert pair.fast.batch_size == batch_size


@architectures
@pytest.mark.parametrize("padded", [False, True])
def test_half_precision_stays_close(tiny, kind, padded):
    pair = tiny(kind, config={"dtype": torch.bfloat16}, limits={"padded_attention": padded})
    pair.fast.model.to(torch.bfloat16)
    prompts = [text(20), text(25)]
    fast, stock = pair.run("loglikelihood", [(prompt, "cd") for prompt in prompts])
    assert [value for value, _ in fast] == pytest.approx([value for value, _ in stock], abs=0.3)

    # Rounding can flip a near tie, so ask only that stock finds each generated token about as good as its best.
    model, prompts = pair.stock.model, [pair.stock.tok_encode(prompt) for prompt in prompts]
    requests = [generation.GenerationRequest(prompt, 8, lambda new: False) for prompt in prompts]
    answers = dict(generation.generate(as_decoder(model), requests, pair.fast._limits()))
    for number, prompt in enumerate(prompts):
        logits = model(torch.tensor([prompt + answers[number]])).logits[0, len(prompt) - 1 : -1]
        assert (logits.amax(dim=-1) - logits[range(8), answers[number]]).max() < 0.3


def test_a_prompt_runs_once_for_all_choices_and_a_shared_prefix_once_for_all_prompts(tiny, monkeypatch):
    passes = count_tokens(monkeypatch, scoring)
    pairs = [(text(100) + own * 10, choice) for own in "cdefgh" for choice in ("ccc", "ddd", "e")]
    tiny(limits={"tokens": 10}).assert_same_scores(pairs)
    assert len(passes) > 1
    assert sum(passes) == 101 + 6 * (10 + 2 + 2)


def test_generation_runs_a_shared_prefix_once(tiny, monkeypatch):
    passes = count_tokens(monkeypatch, generation)
    tiny(limits={"sequences": 3}).assert_same_texts([text(100) + own * 10 for own in "cdefgh"], max_gen_toks=1)
    assert sum(passes) == 101 + 6 * 10


def test_running_out_of_memory_halves_the_batch(tiny, monkeypatch, caplog):
    pair, prompts = tiny(limits={"tokens": 512, "logit_rows": 2}), [text(70, seed) for seed in range(12)]
    for module in (scoring, generation):
        count_tokens(monkeypatch, module, fail=lambda passes: len(passes) > 1 and passes[-1] > 150)
    pair.assert_same_scores([(prompt, "cd") for prompt in prompts])
    pair.assert_same_texts(prompts, max_gen_toks=4)
    assert caplog.text.count("128 tokens a batch") == 2


def test_memory_that_never_suffices_is_an_error(tiny, monkeypatch):
    count_tokens(monkeypatch, scoring, fail=lambda passes: True)
    with pytest.raises(torch.OutOfMemoryError):
        tiny().run("loglikelihood", [("c", "d")])


def test_results_reach_the_response_cache(tiny):
    pair = tiny()
    pair.fast.cache_hook = hook = Mock()
    (result,) = pair.assert_same_scores([("cd", "e")])
    hook.add_partial.assert_called_once_with("loglikelihood", ("cd", "e"), result)
    (answer,) = pair.assert_same_texts(["cd"], max_gen_toks=3)
    hook.add_partial.assert_called_with("generate_until", ("cd", {"max_gen_toks": 3}), answer)


@pytest.mark.parametrize("kind", ["loglikelihood", "loglikelihood_rolling", "generate_until"])
def test_no_requests(tiny, kind):
    assert getattr(tiny().fast, kind)([]) == []


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("loglikelihood", ("c", ""), "cannot score 0 tokens"),
        ("loglikelihood", ("c", text(161)), "at most 160"),
        ("generate_until", ("c", {"max_gen_toks": 160}), "max_gen_toks is 160"),
    ],
)
def test_impossible_requests_are_explained(tiny, kind, arguments, message):
    with pytest.raises(SelectorError, match=message):
        tiny().run(kind, [arguments])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"kind": "gpt_neox"}, "GPTNeoXForCausalLM"),
        ({"mixed_precision_dtype": "bfloat16"}, "mixed_precision_dtype"),
        ({"kind": "llama", "config": {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}}, "dynamic rotary"),
    ],
)
def test_other_models_take_the_stock_path_and_say_so_once(tiny, arguments, reason, caplog):
    pair = tiny(**arguments)
    pair.assert_same_scores([("cd", "ef")])
    pair.assert_same_texts(["cd"], max_gen_toks=3)
    (notice,) = [message for message in caplog.messages if "stock hf path" in message]
    assert reason in notice


def test_adapters_take_the_stock_path(tiny, back_ends, caplog):
    plain = tiny("llama").stock
    adapter = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    back_ends(peft.get_peft_model(plain.model, adapter), plain.tokenizer).assert_same_scores([("cd", "ef")])
    assert "PeftModel" in caplog.text


@pytest.mark.parametrize("setting", [{"num_beams": 2}, {"repetition_penalty": 1.5}, {"max_length": 12}], ids=str)
def test_other_decoding_takes_the_stock_path_beside_greedy_requests(tiny, setting, caplog):
    plain = {"max_gen_toks": 6}
    fast, stock = tiny().run("generate_until", [("cd", plain), ("ef", plain | setting), ("gh", plain)])
    assert fast == stock
    assert f"generation uses {next(iter(setting))}" in caplog.text


def test_sampling_takes_the_stock_path(tiny, caplog):
    tiny().assert_same_texts(["cd"], max_gen_toks=4, temperature=1.0, top_k=1)
    assert "do_sample=True" in caplog.text


def test_the_models_own_generation_config_counts(tiny, caplog):
    pair = tiny()
    pair.fast.model.generation_config.update(do_sample=True, temperature=0.6)  # lm-eval overrides these
    pair.assert_same_texts(["cd"], max_gen_toks=8)
    assert "stock hf path" not in caplog.text
    pair.fast.model.generation_config.no_repeat_ngram_size = 1
    pair.assert_same_texts(["cd"], max_gen_toks=8)
    assert "no_repeat_ngram_size=1" in caplog.text


def test_would_gain(tiny):
    pair, long = tiny(), text(500)
    scored = pair.requests("loglikelihood", [(long, "c")])
    assert would_gain(pair.stock, scored)
    assert would_gain(pair.stock, pair.requests("generate_until", [(long, {})]))
    assert not would_gain(pair.stock, pair.requests("generate_until", [(long, {"temperature": 1.0})]))
    assert not would_gain(pair.stock, pair.requests("loglikelihood", [("short", "c")]))
    assert not would_gain(pair.stock, [])
    assert not would_gain(pair.fast, scored)
    assert not would_gain(tiny("gpt_neox").stock, scored)
