"""Models with random weights in the shapes of real ones. Scoring takes the same time whatever the weights are."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Pythia-160m's size and vocabulary, in each family's own proportions.
SMALL_TOKENIZER = "EleutherAI/pythia-160m"
_SMALL = {"vocab_size": 50304, "hidden_size": 768, "num_hidden_layers": 12, "tie_word_embeddings": False}
# Eight heads to a key, and so little else that attention takes all the memory.
_TOY = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
_TOY |= {"num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 16384}
SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3": _SMALL
    | {"model_type": "qwen3", "intermediate_size": 2304}
    | {"num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 128},
    "Gemma 3": _SMALL
    | {"model_type": "gemma3_text", "intermediate_size": 2304, "sliding_window": 512}
    | {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256},
    "Qwen3.5": _SMALL
    | {"model_type": "qwen3_5_text", "intermediate_size": 2048}
    | {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256}
    | {"linear_num_key_heads": 6, "linear_num_value_heads": 6},
    "Toy Llama": _TOY | {"model_type": "llama"},
    "Toy with a window": _TOY | {"model_type": "mistral", "sliding_window": 4096},
    "Toy with a soft cap": _TOY | {"model_type": "gemma2", "attn_implementation": "eager", "sliding_window": 512},
    "Toy with sinks": _TOY | {"model_type": "gpt_oss", "num_local_experts": 2, "num_experts_per_tok": 1},
    "SmolLM2-135M": {"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 16384}
    | {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    | {"num_attention_heads": 9, "num_key_value_heads": 3},
    "Llama 3 8B": {"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 8192}
    | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    | {"num_attention_heads": 32, "num_key_value_heads": 8},
    "GPT-Neo 2.7B": {"model_type": "gpt_neo", "hidden_size": 2560, "num_heads": 20, "num_layers": 32}
    | {"attention_types": [[["global", "local"], 16]]},
}


def build(name: str, device: str, dtype: str, **changes: Any) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        config = AutoConfig.for_model(**SHAPES[name] | changes)
        return AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()
