"""Where GPT-2, GPT-Neo and Llama keep the parts of a decoder. Each reader must earn its place in the benchmark."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, rms_norm

from icl_selectors.inference.attention_kernels import AttentionRule
from icl_selectors.inference.lanes import Reach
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
    rule: AttentionRule


@dataclass(frozen=True)
class Decoder:
    embed: Callable[[Tensor, Tensor], Tensor]  # of tokens and positions
    layers: list[Layer]
    final_norm: Transform
    head: torch.nn.Linear
    key_heads: int
    head_width: int
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None  # gives cosines and sines


def has_reader(model: Any) -> bool:
    """Whether this is a plain GPT-2, GPT-Neo or Llama, with all its weights in one place."""
    kind = type(model)
    return (
        kind.__name__ in _READERS
        and kind.__module__.startswith("transformers.models.")
        and getattr(model.config, "quantization_config", None) is None
        and not getattr(model, "peft_config", None)
        and {weight.device for weight in model.parameters()} == {model.device}
        and model.device.type != "meta"
    )


def as_decoder(model: Any) -> Decoder:
    """A view of a model that has a reader. No weight is copied or changed."""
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
        rule = AttentionRule(scale / depth if config.scale_attn_by_inverse_layer_idx else scale)
        output = _projection(block.attn.c_proj)
        layers.append(Layer(block.ln_1, query, key, value, output, block.ln_2, feed_forward, rule))
    return Decoder(_gpt_embedding(body), layers, body.ln_f, model.lm_head, config.n_head, head_width)


def _read_gpt_neo(model: Any) -> Decoder:
    config, body = model.config, model.transformer
    layers = []
    for block, reach in zip(body.h, config.attention_layers, strict=True):
        attention = block.attn.attention
        projections = _attention_projections(attention, attention.out_proj)
        feed_forward = _gpt_feed_forward(block.mlp, config.activation_function)
        rule = AttentionRule(1.0, Reach(config.window_size) if reach == "local" else None)
        layers.append(Layer(block.ln_1, *projections, block.ln_2, feed_forward, rule))
    head_width = config.hidden_size // config.num_heads
    return Decoder(_gpt_embedding(body), layers, body.ln_f, model.lm_head, config.num_heads, head_width)


def _read_llama(model: Any) -> Decoder:
    config, body = model.config, model.model
    layers = []
    for block in body.layers:
        attention = block.self_attn
        projections, feed_forward = _attention_projections(attention, attention.o_proj), _gated_feed_forward(block.mlp)
        first_norm, second_norm = map(_rms_norm, (block.input_layernorm, block.post_attention_layernorm))
        layers.append(Layer(first_norm, *projections, second_norm, feed_forward, AttentionRule(attention.scaling)))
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


def _rms_norm(norm: Any) -> Transform:
    """One kernel on a GPU, where the model's own norm takes eight."""
    return lambda hidden: rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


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
    return lambda hidden: narrow(mlp.act_fn(gate(hidden)).mul_(widen(hidden)))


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
