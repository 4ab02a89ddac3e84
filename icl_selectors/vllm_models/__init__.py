"""Models that vLLM lacks. vLLM calls `register` in each of its processes, whatever model it serves."""

import logging

logger = logging.getLogger(__name__)

ARCHITECTURE = "GPTNeoForCausalLM"


def register() -> None:
    """Make GPT-Neo known to vLLM, unless vLLM or another plugin already provides it."""
    try:
        from vllm import ModelRegistry

        if ARCHITECTURE not in ModelRegistry.get_supported_archs():
            # By name, so that vLLM's layers are imported, and can fail to import, only when GPT-Neo is asked for.
            ModelRegistry.register_model(ARCHITECTURE, f"{__name__}.gpt_neo:{ARCHITECTURE}")
    except Exception as error:  # vLLM does not catch a plugin's errors: one here would stop every model.
        logger.warning("GPT-Neo is unavailable: icl-selectors supports vLLM 0.32 to 0.36, and got %r", error)
