import gzip
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from icl_selectors import Example, selector_names

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).parents[2] / "shared" / "data"
HIDE_SHIPPED = runpy.run_path(str(ROOT / "tests" / "quick_harness.py"))["HIDE_SHIPPED"]

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """One cache for all the workers, and never the user's."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_SELECTORS_CACHE", str(folder))
        patch.delenv("ICL_SELECTORS_DATA", raising=False)
        yield folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ICL_SELECTORS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data_dir():
    if not DATA.is_dir():
        pytest.skip(f"the real data is not at {DATA}")
    return DATA


@pytest.fixture(scope="session")
def real_rows(data_dir):
    def read(name, split="train"):
        with gzip.open(data_dir / name / f"{split}.jsonl.gz", "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Runs an installed command and gives the finished process. A `quick` one lacks lm-eval's own tasks."""

    def run(name, *arguments, ok=True, env=None, cwd=None, quick=False, at_start=""):
        if quick:
            site = tmp_path_factory.mktemp("site")
            (site / "sitecustomize.py").write_text(HIDE_SHIPPED + at_start)
            env = (env or {}) | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))}
        executable = Path(sys.executable).with_name(name)
        done = subprocess.run(
            [executable, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd
        )
        assert (done.returncode == 0) == ok, done.stderr[-4000:]
        return done

    return run


@pytest.fixture
def warnings_logged():
    """Our warnings as text. lm-eval's logger does not propagate to caplog."""
    import logging

    from icl_selectors.errors import log

    class Collect(logging.Handler):
        def emit(self, record):
            messages.append(record.getMessage())

    messages, handler = [], Collect(logging.WARNING)
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)


@pytest.fixture(scope="session")
def minilm():
    return "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def tiny_encoder(minilm, tmp_path_factory):
    """A random BERT with a real vocabulary, for the tests that train many times and do not judge quality."""
    import torch
    from transformers import AutoTokenizer, BertConfig, BertModel

    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    config = BertConfig(hidden_size=32, num_hidden_layers=4, num_attention_heads=2, intermediate_size=64)
    BertModel(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(minilm).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_reranker(tiny_encoder, tmp_path_factory):
    """A random cross-encoder, with weights large enough that its scores differ."""
    import torch
    from transformers import AutoConfig, AutoTokenizer, BertForSequenceClassification

    folder = tmp_path_factory.mktemp("reranker")
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_encoder, num_labels=1, num_hidden_layers=1, initializer_range=0.3)
    BertForSequenceClassification(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    """A random GPT-2 with a real vocabulary and a chat template."""
    import torch
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("lm")
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=1, n_head=2)).save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.chat_template = (
        "{% for turn in messages %}<{{ turn.role }}>{{ turn.content }}{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def requests_pool():
    """icl_demo's train rows, with the command's name as a label."""
    rows = runpy.run_path(ROOT / "task_configs" / "demo.py")["load"]()["train"]
    return [Example(row["request"], row["command"].partition("(")[0]) for row in rows]


@pytest.fixture(scope="session", params=[name for name in selector_names() if name != "replay"])
def each_selector(request, tiny_encoder, tiny_lm):
    """The name of every registered selector in turn, and options that make it quick."""
    from icl_selectors.selectors.registry import selector_class

    quick = {"encoder": tiny_encoder, "scorer": tiny_lm, "epochs": 1, "anchors": 8, "candidates": 4, "subset_size": 2}
    quick |= {"rounds": 1, "sets": 2, "candidates": 5}
    known = selector_class(request.param).options_type.model_fields
    return request.param, {name: value for name, value in quick.items() if name in known}
