"""What a study file may say."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from icl_selectors.core.pairs import parse_pairs, parse_sampler, split_list
from icl_selectors.core.record import STOCK_SAMPLERS
from icl_selectors.core.secrets import without_secrets
from icl_selectors.core.study_state import Published
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.report.labels import ZERO_SHOT, tell_apart, with_options
from icl_selectors.selection.options import Options
from icl_selectors.selectors.registry import selector_class
from icl_selectors.studies.model_names import checkpoints

DEFAULT_BACKEND = "hf-icl"
DEFAULT_SAMPLERS = "random"  # as --samplers takes them. Nothing told more models apart: docs/comparing-llms.md
TUNED_SAMPLERS = "bm25,knn,forecast,forecast(hedge=true),knn(balance=true)"  # those with options need labels
DEFAULT_SEED = 1234  # lm-eval's

_LM_EVAL_SPELLINGS = {"model": "backend", "fewshot_sampler": "sampler", "fewshot_sampler_args": "options"}


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return split_list(value)
    return value if isinstance(value, list) else [value]


def _as_mapping(value: object) -> object:
    """A value keeps its spaces, as in lm-eval, unless the text is spaced out as in `a = 1, b = 2`."""
    return parse_pairs(value, keep_spaces=not re.match(r"\s*\w+ +=", value)) if isinstance(value, str) else value


def _none_as_text(value: object) -> object:
    """To lm-eval's flag, `reasoning_effort=none` is a word, and only `None` is nothing."""
    return re.sub(r"=(none|null)(?=,|$)", r'="\1"', value) if isinstance(value, str) else value


def _not_yes_or_no(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _batch_size(value: object) -> int | str:
    if not re.fullmatch(r"[1-9]\d*|auto(:\d+)?", text := str(value)):
        raise ValueError("should be a number above 0, or auto")
    return int(text) if text.isdecimal() else text


Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list), Field(min_length=1)]
Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_as_mapping)]
Name = Annotated[str, AfterValidator(str.strip)]  # any other text is kept as it was given
Count = Annotated[int, BeforeValidator(_not_yes_or_no), Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=(), coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls.from_text(given) if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                if _LM_EVAL_SPELLINGS.get(key) in cls.model_fields:
                    raise ValueError(f"lm-eval's {key!r} is called {_LM_EVAL_SPELLINGS[key]!r} here.")
                raise unknown("key", key, cls.model_fields)
        return {key: value for key, value in given.items() if value is not None}  # `limit:` with nothing after it

    @classmethod
    def from_text(cls, text: str) -> object:
        return text


class ModelSettings(Section):
    """Given for the whole study, or for one model."""

    backend: Name | None = None
    model_args: Arguments = {}
    device: Name | None = None
    batch_size: Annotated[int | str, BeforeValidator(_batch_size)] | None = None
    apply_chat_template: bool | None = None
    fewshot_as_multiturn: bool | None = None
    system_instruction: str | None = None
    gen_kwargs: Annotated[Arguments, BeforeValidator(_none_as_text)] = {}


def _is_api(backend: str) -> bool:
    return backend.endswith("completions") or backend in ("anthropic-chat", "litellm")


class Model(ModelSettings):
    name: Name | None = None
    label: Name | None = None

    @classmethod
    def from_text(cls, text: str) -> object:
        return {"name": text}

    def completed(self, defaults: ModelSettings) -> Self:
        """With the study's settings wherever it has none of its own, and its name among its arguments."""
        settings = {key: getattr(defaults, key) for key in ModelSettings.model_fields if getattr(self, key) is None}
        backend = self.backend or defaults.backend or DEFAULT_BACKEND
        arguments = defaults.model_args | self.model_args
        if self.name:
            arguments["model" if _is_api(backend) else "pretrained"] = self.name
        name = arguments.get("pretrained") or arguments.get("model") or backend
        if name == DEFAULT_BACKEND:
            raise SelectorError("Each model needs a name.")
        merged = {"model_args": arguments, "gen_kwargs": defaults.gen_kwargs | self.gen_kwargs}
        return self.model_copy(update=settings | merged | {"backend": backend, "name": str(name)})

    def expanded(self, defaults: ModelSettings) -> list[Self]:
        """The complete models that it stands for: a pattern's folders, or a name's revisions."""
        whole = self.completed(defaults)
        if "pretrained" not in whole.model_args or "base_url" in whole.model_args:  # a server's names are its own
            return [whole]
        name, listed = str(whole.name), whole.model_args.get("revision")
        found = [(name, str(one)) for one in listed] if isinstance(listed, list) and listed else checkpoints(name)
        if found == [(name, None)]:
            return [whole]
        models = []
        for source, revision in found:
            arguments = whole.model_args | {"pretrained": source} | ({"revision": revision} if revision else {})
            # A checkpoint keeps its label whichever others are run, so that a later command can add to them.
            shown = f"{self.label or source}@{revision}" if revision else self.label and f"{self.label}/{source}"
            models.append(whole.model_copy(update={"name": source, "label": shown, "model_args": arguments}))
        return models


class SamplerSpec(Section):
    name: Name
    options: Arguments = {}
    trained_on: Name | None = None
    skip: Annotated[list[Name], BeforeValidator(_as_list)] = []
    label: Name | None = None

    @classmethod
    def from_text(cls, text: str) -> object:
        return dict(zip(("name", "options"), parse_sampler(text), strict=True))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.is_own_class:
            self.name = self.name.lower()
        if self.name in STOCK_SAMPLERS and (self.options or self.trained_on):
            raise ValueError(f"{self.name} is lm-eval's own sampler, and takes no options")
        if self.trained_on and "checkpoint" in self.options:
            raise ValueError("give either trained_on or the option checkpoint")
        return self

    @property
    def is_own_class(self) -> bool:
        """Named as `module:Class`."""
        return ":" in self.name

    def takes(self, options: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        """Those of these options that its selector has."""
        known = self.option_names() if options else ()
        return {name: value for name, value in options.items() if name in known}

    def option_names(self) -> list[str]:
        if self.name in STOCK_SAMPLERS:
            return []
        return list(getattr(selector_class(self.name), "options_type", Options).model_fields)

    @property
    def title(self) -> str:
        return self.label or with_options(self.name, self.options) + (f"@{self.trained_on}" if self.trained_on else "")


class Study(ModelSettings):
    format_version: Literal[1] = 1
    title: Name | None = None
    models: OneOrMore[Model]
    tasks: OneOrMore[Name]
    samplers: OneOrMore[SamplerSpec] = Field(DEFAULT_SAMPLERS, validate_default=True)
    options: Arguments = {}
    num_fewshot: OneOrMore[Count] | None = None
    seeds: OneOrMore[Count] = [DEFAULT_SEED]
    limit: Annotated[float, BeforeValidator(_not_yes_or_no), Field(gt=0, allow_inf_nan=False)] | None = None
    scorer: Model | None = None
    include_path: Name | None = None
    baseline: Name | None = None
    metrics: Annotated[list[Name], BeforeValidator(_as_list)] = []
    average: bool = False
    published: Published | None = None

    @field_validator("tasks", "num_fewshot", "seeds")
    @classmethod
    def _once_each(cls, values: list[Any] | None) -> list[Any] | None:
        return values and list(dict.fromkeys(values))

    @model_validator(mode="after")
    def _distinct_samplers(self) -> Self:
        titles = [sampler.title for sampler in self.samplers]
        if repeated := [title for title in titles if titles.count(title) > 1]:
            raise ValueError(f"the sampler {repeated[0]} is listed twice")
        if self.baseline and self.baseline not in [*titles, ZERO_SHOT]:
            raise unknown("baseline", self.baseline, titles)
        return self

    def completed_samplers(self) -> list[SamplerSpec]:
        """With the study's options wherever they have none of their own, and under their old titles."""
        known = {name for sampler in self.samplers for name in sampler.option_names()} if self.options else set()
        for name in self.options:
            if name not in known:
                raise SelectorError(f"None of the study's selectors has {name}=. {unknown('option', name, known)}")
        return [
            sampler.model_copy(
                update={"options": sampler.takes(self.options) | sampler.options, "label": sampler.title}
            )
            for sampler in self.samplers
        ]

    def labelled_models(self) -> dict[str, Model]:
        """The complete models, by a label that tells them apart."""
        models = [one for model in self.models for one in model.expanded(self)]
        shown = [
            without_secrets(model.model_dump(exclude={"name", "label", "model_args"}) | model.model_args)
            for model in models
        ]
        labels = tell_apart([(model.label or str(model.name), own) for model, own in zip(models, shown, strict=True)])
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise SelectorError(f"The model {repeated[0]} is listed twice.")
        return dict(zip(labels, models, strict=True))


class TuningStudy(Study):
    samplers: OneOrMore[SamplerSpec] = Field(TUNED_SAMPLERS, validate_default=True)
    holdout: Annotated[int, BeforeValidator(_not_yes_or_no), Field(ge=2)] | None = None

    @property
    def rows_to_hold_out(self) -> int | None:
        """A limit is set to keep a study short."""
        return self.holdout or (int(self.limit) if self.limit and self.limit >= 2 else None)
