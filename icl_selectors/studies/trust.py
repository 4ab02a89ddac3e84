"""Keeps someone else's study file from running their code, or from sending your API key to their server.

These are lists of what is known to be harmless, because back ends take many arguments that load code: besides
trust_remote_code there are attn_implementation, weights_only, vLLM's worker_cls, and whatever comes next.
"""

from collections.abc import Iterator, Set
from pathlib import Path

from icl_selectors.core.task_files import is_task_file
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.selection.options import Options
from icl_selectors.studies.spec import ModelSettings, SamplerSpec, Study

_BACKENDS = {None, "hf", "hf-icl", "vllm", "vllm-icl", "dummy", "local-completions", "local-chat-completions"}
_BACKENDS |= {"openai-completions", "openai-chat-completions", "anthropic-chat"}
_MODEL_ARGS = {"pretrained", "model", "revision", "subfolder", "tokenizer", "tokenizer_revision", "tokenizer_backend"}
_MODEL_ARGS |= {"dtype", "max_length", "max_model_len", "max_gen_toks", "add_bos_token", "truncation", "seed"}
_MODEL_ARGS |= {"parallelize", "tensor_parallel_size", "data_parallel_size", "gpu_memory_utilization", "enforce_eager"}
_MODEL_ARGS |= {"enable_prefix_caching", "enable_thinking", "think_end_token", "tokenized_requests", "num_concurrent"}
_MODEL_ARGS |= {"max_retries", "timeout", "softmax_dtype"}
_GEN_KWARGS = {
    "until",
    "max_gen_toks",
    "max_new_tokens",
    "max_tokens",
    "do_sample",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
}
_GEN_KWARGS |= {"num_beams", "repetition_penalty"}


def refuse_unsafe_settings(study: Study, keys_from_file: Set[str], path: Path) -> None:
    """What was typed on the command line is the user's own, and is not checked."""
    if unsafe := list(dict.fromkeys(_unsafe_settings(study, keys_from_file))):
        raise SelectorError(
            f"{path} has settings that could run its author's code or send data to their server: {', '.join(unsafe)}. "
            "If you trust the file, add --trust_study."
        )


def _unsafe_settings(study: Study, keys_from_file: Set[str]) -> Iterator[str]:
    models: list[ModelSettings] = [study]
    if "models" in keys_from_file:
        models += study.models
    if "scorer" in keys_from_file and study.scorer:
        models.append(study.scorer)
    for model in models:
        if model.backend not in _BACKENDS:
            yield f"backend {model.backend}"
        yield from (f"model_args {key}" for key in model.model_args if key not in _MODEL_ARGS)
        yield from (f"gen_kwargs {key}" for key in model.gen_kwargs if key not in _GEN_KWARGS)
    if "samplers" in keys_from_file:
        for sampler in study.samplers:
            yield from _unsafe_in_sampler(sampler)
    if "tasks" in keys_from_file:
        yield from (f"task file {task}" for task in study.tasks if is_task_file(task))
    if "include_path" in keys_from_file and study.include_path:
        yield "include_path"


def _unsafe_in_sampler(sampler: SamplerSpec) -> Iterator[str]:
    if sampler.trained_on and is_task_file(sampler.trained_on):
        yield f"task file {sampler.trained_on}"
    if sampler.is_own_class:
        yield f"sampler {sampler.name}"  # even a look at its options would import it
    else:
        yield from (f"option {key}" for key, value in sampler.options.items() if not _harmless(sampler, key, value))


def _harmless(sampler: SamplerSpec, option: str, value: object) -> bool:
    from icl_selectors.selectors.registry import selector_class

    options_type = getattr(selector_class(sampler.name), "options_type", Options)
    if option not in options_type.model_fields and options_type is not Options:
        raise unknown(f"{sampler.name} option", option, options_type.model_fields)
    return options_type.is_harmless(option, value)
