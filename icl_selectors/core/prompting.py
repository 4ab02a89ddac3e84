"""How a model is asked to write, and what of its answer is thinking."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

from icl_selectors.core.pairs import model_arguments
from icl_selectors.core.secrets import without_secrets

_THINKING = re.compile(r"(?is)\A.*(?:</think(?:ing)?>|\[/THINK\])|\A\s*(?:<think(?:ing)?>|\[THINK\]).*")


def _as_mapping(given: Any) -> Any:
    return model_arguments(given) if isinstance(given, str | None) else given


Arguments = Annotated[dict[str, Any], BeforeValidator(_as_mapping)]


class Prompting(BaseModel):
    """lm-eval's flags of the same names. The defaults change nothing of a task's own prompt and settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = True
    system_instruction: str | None = None
    gen_kwargs: Arguments = {}

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Prompting":
        """From the arguments of `simple_evaluate`, or a study's model."""
        chat = bool(flags["apply_chat_template"])  # which may be a template's name
        return Prompting(
            apply_chat_template=chat,
            fewshot_as_multiturn=not chat or flags["fewshot_as_multiturn"] is not False,
            system_instruction=flags["system_instruction"],
            gen_kwargs=flags.get("gen_kwargs") or {},
        )


class WriterSettings(Prompting):
    """The option `writer=`."""

    backend: str | None = None
    model_args: Arguments = {}
    device: str | None = None
    batch_size: int | str | None = None

    @field_validator("model_args", "gen_kwargs")
    @classmethod
    def _holds_no_key(cls, given: dict[str, Any]) -> dict[str, Any]:
        if without_secrets(given) != given:
            raise ValueError("options are stored with the results, so put the key in OPENAI_API_KEY or the like")
        return given


def without_thinking(text: str) -> str:
    """A chat template may have opened the block itself. One that is never closed leaves no answer."""
    return _THINKING.sub("", text)
