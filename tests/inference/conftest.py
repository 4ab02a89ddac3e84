from dataclasses import replace

import pytest
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from icl_selectors.harness.hf_icl import HFICL

# Few tokens, so that random texts share prefixes and drafts are often right, and often wrong.
VOCABULARY = ["<s>", "</s>", *"abcdefgh \n", "ab", "a\n"]
WINDOW = 160


def tiny_tokenizer():
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(VOCABULARY)}, [("a", "b"), ("a", "\n")]))
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    backend.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def tiny_model(kind, **overrides):
    own = {
        "gpt2": {"scale_attn_by_inverse_layer_idx": True},
        "gpt_neo": {"attention_types": [[["global", "local"], 1], [["local"], 1]], "window_size": 12},
        "llama": {"num_key_value_heads": 2, "intermediate_size": 48},
        "gpt_neox": {"intermediate_size": 48},
    }[kind]
    depth = "num_layers" if kind == "gpt_neo" else "num_hidden_layers"
    shape = {depth: 3, "hidden_size": 32, "num_attention_heads": 4, "max_position_embeddings": WINDOW}
    tokens = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **shape | tokens | own | overrides)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide a forgotten one
            parameter.data.normal_(std=0.1)
    return model


class BackEnds:
    """`hf-icl` and stock `hf` on the same weights."""

    def __init__(self, model, tokenizer, limits=None, **arguments):
        self.fast = HFICL(model, tokenizer=tokenizer, **arguments)
        self.stock = HFLM(model, tokenizer=tokenizer, **arguments)
        chosen = replace(self.fast._limits(), **limits or {})
        self.fast._limits = lambda: chosen

    @staticmethod
    def requests(kind, arguments):
        return [Instance(kind, {}, each, number) for number, each in enumerate(arguments)]

    def run(self, kind, arguments):
        return [getattr(lm, kind)(self.requests(kind, arguments), True) for lm in (self.fast, self.stock)]

    def assert_same_scores(self, pairs):
        fast, stock = self.run("loglikelihood", pairs)
        assert [value for value, _ in fast] == pytest.approx([value for value, _ in stock], abs=1e-3)
        assert [is_greedy for _, is_greedy in fast] == [is_greedy for _, is_greedy in stock]
        return fast

    def assert_same_texts(self, prompts, **settings):
        fast, stock = self.run("generate_until", [(prompt, settings) for prompt in prompts])
        assert fast == stock
        return fast


@pytest.fixture
def back_ends():
    return BackEnds


@pytest.fixture
def tiny():
    return lambda kind="gpt_neo", config=None, **arguments: BackEnds(
        tiny_model(kind, **config or {}), tiny_tokenizer(), **arguments
    )


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny models only lose by threads, and badly when tests run side by side."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
