"""Where GPT-2, GPT-Neo and Llama keep the parts of a decoder, and which models are none of these."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu

from icl_selectors.inference.products import linear

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    attention_norm: Transform
    query: Transform
    key: Transform
    value: Transform
    attention_output: Transform
    feed_forward_norm: Transform
    feed_forward: Transform
    scale: float
    window: int | None = None


@dataclass(frozen=True)
class Decoder:
    embed: Callable[[Tensor, Tensor], Tensor]  # of tokens and positions
    layers: list[Layer]
    final_norm: Transform
    head: torch.nn.Linear
    key_heads: int
    head_width: int
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None  # gives cosines and sines

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.head.weight.dtype


def why_unsupported(model: Any) -> str | None:
    """What keeps `as_decoder` from reproducing this model, if anything does."""
    kind = type(model)
    if kind.__name__ not in _READERS or not kind.__module__.startswith("transformers.models."):
        return f"{kind.__name__} is not a plain GPT-2, GPT-Neo or Llama"
    if getattr(model.config, "quantization_config", None) is not None:
        return "the model is quantised"
    if getattr(model, "peft_config", None):
        return "the model has adapters"
    if not getattr(model.config, "is_causal", True):
        return "the model's attention is not causal"
    parameters = list(model.parameters())
    if len({weight.device for weight in parameters}) > 1 or any(hasattr(p, "device_mesh") for p in parameters):
        return "the model is spread over several devices"
    if model.device.type not in ("cpu", "cuda"):
        return f"the device is {model.device.type}"
    rope = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type", "default")
    if rope not in ("default", "linear", "llama3", "yarn"):
        return f"{rope} rotary embeddings depend on the length of the batch"
    return None


def as_decoder(model: Any) -> Decoder:
    """A view of a supported model. No weight is copied or changed."""
    return _READERS[type(model).__name__](model)


def _read_gpt2(model: Any) -> Decoder:
    config, body = model.config, model.transformer
    head_width = config.n_embd // config.n_head
    scale = head_width**-0.5 if config.scale_attn_weights else 1.0
    layers = []
    for depth, block in enumerate(body.h, start=1):
        fused = block.attn.c_attn
        query, key, value = (
            partial(linear, weight=weight.T, bias=bias)
            for weight, bias in zip(fused.weight.chunk(3, dim=1), fused.bias.chunk(3), strict=True)
        )
        feed_forward = _gpt_feed_forward(block.mlp, config.activation_function)
        own_scale = scale / depth if config.scale_attn_by_inverse_layer_idx else scale
        output = _projection(block.attn.c_proj)
        layers.append(Layer(block.ln_1, query, key, value, output, block.ln_2, feed_forward, own_scale))
    return Decoder(_gpt_embedding(body), layers, body.ln_f, model.lm_head, config.n_head, head_width)


def _read_gpt_neo(model: Any) -> Decoder:
    config, body = model.config, model.transformer
    layers = []
    for block, reach in zip(body.h, config.attention_layers, strict=True):
        attention = block.attn.attention
        projections = _attention_projections(attention, attention.out_proj)
        feed_forward = _gpt_feed_forward(block.mlp, config.activation_function)
        window = config.window_size if reach == "local" else None
        layers.append(Layer(block.ln_1, *projections, block.ln_2, feed_forward, scale=1.0, window=window))
    head_width = config.hidden_size // config.num_heads
    return Decoder(_gpt_embedding(body), layers, body.ln_f, model.lm_head, config.num_heads, head_width)


def _read_llama(model: Any) -> Decoder:
    config, body = model.config, model.model
    layers = []
    for block in body.layers:
        attention = block.self_attn
        projections, feed_forward = _attention_projections(attention, attention.o_proj), _gated_feed_forward(block.mlp)
        layers.append(
            Layer(block.input_layernorm, *projections, block.post_attention_layernorm, feed_forward, attention.scaling)
        )
    return Decoder(
        lambda tokens, _positions: body.embed_tokens(tokens),
        layers,
        body.norm,
        model.lm_head,
        config.num_key_value_heads,
        config.head_dim,
        body.rotary_emb,
    )


def _projection(layer: Any) -> Transform:
    kind = type(layer).__name__
    if kind not in ("Linear", "Conv1D"):
        return layer
    return partial(linear, weight=layer.weight if kind == "Linear" else layer.weight.T, bias=layer.bias)


def _attention_projections(attention: Any, output: Any) -> tuple[Transform, Transform, Transform, Transform]:
    query, key, value = map(_projection, (attention.q_proj, attention.k_proj, attention.v_proj))
    return query, key, value, _projection(output)


def _gpt_embedding(body: Any) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda tokens, positions: body.wte(tokens) + body.wpe(positions)


def _gpt_feed_forward(mlp: Any, activation_name: str) -> Transform:
    activation = _tanh_gelu if activation_name in ("gelu_new", "gelu_pytorch_tanh") else mlp.act
    widen, narrow = _projection(mlp.c_fc), _projection(mlp.c_proj)
    return lambda hidden: narrow(activation(widen(hidden)))


def _gated_feed_forward(mlp: Any) -> Transform:
    gate, widen, narrow = map(_projection, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))
    return lambda hidden: narrow(mlp.act_fn(gate(hidden)) * widen(hidden))


_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def _tanh_gelu(hidden: Tensor) -> Tensor:
    if hidden.device.type != "cpu" or hidden.dtype != torch.float32:
        return gelu(hidden, approximate="tanh")
    # (1 + tanh u) / 2 is sigmoid(2u), which a CPU computes in half the time. Slices stay in its cache.
    slope = hidden.new_tensor(_GELU_SLOPE)
    for part in hidden.split(32 * torch.get_num_threads()):
        part.mul_(torch.addcmul(slope, part, part, value=0.044715 * _GELU_SLOPE).mul_(part).sigmoid_())
    return hidden


_READERS = {"GPT2LMHeadModel": _read_gpt2, "GPTNeoForCausalLM": _read_gpt_neo, "LlamaForCausalLM": _read_llama}
