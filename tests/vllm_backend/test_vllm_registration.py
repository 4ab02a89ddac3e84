import subprocess
import sys
from importlib.metadata import entry_points
from importlib.util import find_spec

import pytest

from icl_selectors.vllm_models import register

needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")


def test_vllm_is_told_to_call_register():
    assert entry_points(group="vllm.general_plugins")["icl_selectors_gpt_neo"].load() is register


def test_a_vllm_without_the_registry_gets_a_warning_and_no_error(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "vllm", None)
    register()
    assert "supports vLLM 0.32 to 0.36" in caplog.text


@needs_vllm
def test_other_models_load_where_ours_cannot_be_imported():
    program = """
import sys
sys.modules["icl_selectors.vllm_models.gpt_neo"] = None
from vllm import ModelRegistry
from vllm.plugins import load_general_plugins
load_general_plugins()
assert "GPTNeoForCausalLM" in ModelRegistry.get_supported_archs()
from vllm.model_executor.models import is_text_generation_model
assert is_text_generation_model(ModelRegistry.models["LlamaForCausalLM"].load_model_cls())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@needs_vllm
def test_a_gpt_neo_that_is_already_registered_is_kept(monkeypatch):
    from vllm import ModelRegistry

    theirs = ModelRegistry.models["GPT2LMHeadModel"]
    monkeypatch.setitem(ModelRegistry.models, "GPTNeoForCausalLM", theirs)
    register()
    assert ModelRegistry.models["GPTNeoForCausalLM"] is theirs
