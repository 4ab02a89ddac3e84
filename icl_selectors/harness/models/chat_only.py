"""lm-eval's back ends that take only chats, and give no log-likelihoods."""

from collections.abc import Mapping, Sequence
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.harness.models.server import kinds_of
from icl_selectors.harness.protocols import Task

# An object goes by its classes.
_NAMES = {"local-chat-completions", "openai-chat-completions", "azure-openai-chat-completions", "LocalChatCompletion"}
_NAMES |= {"anthropic-chat", "anthropic-chat-completions", "AnthropicChat"}
_NAMES |= {"litellm", "litellm-chat", "litellm-chat-completions"}


def is_chat_only(model: Any) -> bool:
    return not _NAMES.isdisjoint([model] if isinstance(model, str) else kinds_of(model))


def refuse_scored_tasks(models: Sequence[Any], tasks: Mapping[str, Task]) -> None:
    """Before their shots are selected, where none of the back ends could then evaluate them."""
    scored = [name for name, task in tasks.items() if task.OUTPUT_TYPE != "generate_until"]
    if scored and models and all(map(is_chat_only, models)):
        name = models[0] if isinstance(models[0], str) else type(models[0]).__name__
        others = f" and {len(scored) - 1} more" if len(scored) > 1 else ""
        raise SelectorError(
            f"{scored[0]}{others}: a {tasks[scored[0]].OUTPUT_TYPE} task needs log-likelihoods, and {name} gives "
            "none. Use a back end that does, such as local-completions, or a form of the task that generates."
        )
