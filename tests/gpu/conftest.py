"""Everything here runs on CUDA or, with no card, on a simulated device. Models and tokenizers are built."""

import socket
from contextlib import nullcontext

import pytest
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

from icl_selectors import selector_names

from . import simulated


@pytest.fixture(autouse=True)
def card():
    with simulated.as_the_card() if simulated.IN_USE else nullcontext("cuda") as name:
        yield name


@pytest.fixture(autouse=True)
def nothing_is_fetched(monkeypatch):
    """Transformers fetches kernels only for a real card, so the wish for them counts too."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("These tests are offline.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("transformers.modeling_utils.kernelize", refuse)
    yield
    assert not attempts


@pytest.fixture(scope="session")
def built(requests_pool, tmp_path_factory):
    """The folders of a random BERT, T5 and Qwen3, with a tokenizer learnt from icl_demo."""
    backend = ByteLevelBPETokenizer()
    texts = [f"{row.input} {row.output}" for row in requests_pool]
    backend.train_from_iterator(texts, vocab_size=1000, show_progress=False, special_tokens=["<pad>", "</s>", "<s>"])
    shape = {"vocab_size": 1000, "hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 128}
    t5 = {"d_model": 64, "d_ff": 128, "d_kv": 16, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(0)
    models = {
        "lm": transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**shape, **heads, initializer_range=0.1)),
        "bert": transformers.BertModel(transformers.BertConfig(**shape, num_attention_heads=4)),
        "t5": transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=1000, **t5)),
    }
    folders = {}
    for name, model in models.items():
        if name != "lm":
            marks = [("<s>", 2), ("</s>", 1)]
            backend.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B </s>", marks)
        special = {"pad_token": "<pad>", "eos_token": "</s>", "sep_token": "</s>", "cls_token": "<s>"}
        folders[name] = str(tmp_path_factory.mktemp(name))
        model.save_pretrained(folders[name])
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, **special)
        tokenizer.save_pretrained(folders[name])
    return folders


@pytest.fixture(scope="session", params=[name for name in selector_names() if name != "replay"])
def each_built_selector(request, built):
    """As `each_selector`, on the built models. `replay` only reads a file."""
    from icl_selectors.selectors.registry import selector_class

    encoder = built["t5" if request.param == "t5" else "bert"]
    quick = {"encoder": encoder, "scorer": built["lm"], "epochs": 1, "anchors": 8, "candidates": 8, "subset_size": 2}
    quick |= {"rounds": 1, "subsets": 4, "sets": 2, "n_layers": 2}
    known = selector_class(request.param).options_type.model_fields
    return request.param, {name: value for name, value in quick.items() if name in known}
