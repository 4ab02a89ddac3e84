"""What a study file may say."""

# ruff: noqa: RUF012 (pydantic copies the defaults)

import glob
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from icl_selectors.errors import SelectorError, unknown
from icl_selectors.examples import DEFAULT_SEED
from icl_selectors.report.labels import ZERO_SHOT, tell_apart, with_options
from icl_selectors.results.record import STOCK_SAMPLERS
from icl_selectors.results.study_state import Published
from icl_selectors.selection.options import Options
from icl_selectors.selectors.registry import selector_class
from icl_selectors.settings.models import without_secrets
from icl_selectors.settings.pairs import parse_pairs, parse_sampler, split_list
from icl_selectors.settings.yaml_files import Count, Section, not_yes_or_no

DEFAULT_BACKEND = "hf-icl"
DEFAULT_SAMPLERS = "random"  # as --samplers takes them. A selector hides how models differ: docs/comparing-llms.md
TUNED_SAMPLERS = "bm25,knn,forecast,knn(balance=true)"  # balance needs labels
# The options that say which rows a doc may see. A baseline that lacked them could win by a leak, or lose by its pool.
POOL_OPTIONS = ("pool", "pool_size", "twins", "same", "other", "max_similarity", "similarity_encoder")

_BRACES = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)(?:\.\.([1-9][0-9]*))?")
_MOST_MODELS = 1000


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


def _batch_size(value: object) -> int | str:
    if not re.fullmatch(r"[1-9]\d*|auto(:\d+)?", text := str(value)):
        raise ValueError("should be a number above 0, or auto")
    return int(text) if text.isdecimal() else text


Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_as_list), Field(min_length=1)]
Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_as_mapping)]
Name = Annotated[str, AfterValidator(str.strip)]  # any other text is kept as it was given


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
            is_api = backend.endswith("completions") or backend in ("anthropic-chat", "litellm")
            arguments["model" if is_api else "pretrained"] = self.name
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
        found = [(name, str(one)) for one in listed] if isinstance(listed, list) and listed else _checkpoints(name)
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
        if ":" not in self.name:  # as in module:Class
            self.name = self.name.lower()
        if self.trained_on and "checkpoint" in self.options:
            raise ValueError("give either trained_on or the option checkpoint")
        return self

    def takes(self, options: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        """Those of a study's options that its selector has. lm-eval's own samplers take only the `POOL_OPTIONS`."""
        known = POOL_OPTIONS if self.name in STOCK_SAMPLERS or not options else self.option_names()
        return {name: value for name, value in options.items() if name in known}

    def option_names(self) -> list[str]:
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
    limit: Annotated[float, BeforeValidator(not_yes_or_no), Field(gt=0, allow_inf_nan=False)] | None = None
    scorer: Model | None = None
    include_path: Name | None = None
    metadata: Arguments = {}  # for the tasks
    baseline: Name | None = None
    metrics: Annotated[list[Name], BeforeValidator(_as_list)] = []
    average: bool = False
    stop_early: bool = False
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
    holdout: Annotated[int, BeforeValidator(not_yes_or_no), Field(ge=2)] | None = None


def _checkpoints(name: str) -> list[tuple[str, str | None]]:
    """The folders or names, with revisions, of `runs/step-*` or `org/model@{a,b}`. A real folder is only itself."""
    if Path(name).expanduser().exists():
        return [(name, None)]
    if braces := _BRACES.search(name):
        if not 0 < math.prod(len(_alternatives(text)) for text in _BRACES.findall(name)) <= _MOST_MODELS:
            examples = "{a,b} and {100..900..200}"
            raise SelectorError(f"{name} should stand for 1 to {_MOST_MODELS:,} models, as {examples} do.")
        words = _alternatives(braces[1])
        return [one for word in words for one in _checkpoints(name[: braces.start()] + word + name[braces.end() :])]
    if re.search(r"[*?[]", name):
        found = glob.glob(str(Path(name).expanduser()), recursive=True)  # noqa: PTH207  (Path.glob takes no absolute one)
        if not (folders := [path for path in found if Path(path).is_dir()]):
            raise SelectorError(f"No folder matches {name}.")
        return [(folder, None) for folder in sorted(folders, key=_by_numbers)]
    model, at, revision = name.rpartition("@")
    if at and not (model and revision and not Path(model).expanduser().exists()):
        raise SelectorError(f"Cannot read {name}: write a model of the Hub and a revision, as in org/model@step1000.")
    return [(model, revision) if at else (name, None)]


def _alternatives(text: str) -> list[str]:
    """As in a shell: `a,b`, or `first..last..step`."""
    if not (found := _RANGE.fullmatch(text)):
        return [word.strip() for word in text.split(",") if word.strip()]
    numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    return [str(number).zfill(len(found[1])) for number in numbers[: _MOST_MODELS + 1]]


def _by_numbers(path: str) -> list[object]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path))]
