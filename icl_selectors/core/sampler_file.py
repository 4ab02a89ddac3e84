"""`--fewshot_sampler FILE.yaml`: a selector, its options and the number of shots for each task of a suite."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError, model_validator

from icl_selectors.core.files import write_atomically
from icl_selectors.core.pairs import parse_options, parse_sampler
from icl_selectors.core.settings_file import read_settings
from icl_selectors.errors import SelectorError, unknown

FORMAT_VERSION = 1


def names_a_file(sampler: object) -> bool:
    return isinstance(sampler, Path) or (isinstance(sampler, str) and sampler.lower().endswith((".yaml", ".yml")))


def _no_truth_value(given: object) -> object:
    """YAML reads `yes` as true, which would pass for 1."""
    return str(given) if isinstance(given, bool) else given


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def _known(cls, given: dict[Any, Any]) -> dict[Any, Any]:
        for key in given.keys() - cls.model_fields.keys():
            raise unknown("key", key, cls.model_fields)
        return {key: value for key, value in given.items() if value is not None}


class TaskSetting(_Section):
    """Also written as one text, such as `mlsm(batch=8)`."""

    sampler: str = Field(min_length=1)
    options: dict[str, JsonValue] = {}
    num_fewshot: Annotated[int | None, BeforeValidator(_no_truth_value)] = Field(None, ge=0)
    tuned: dict[str, JsonValue] | None = None  # how `tune` chose it, for the record

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        given = {"sampler": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance((given := cls._known(given)).get("sampler"), str):
            return given
        name, options = parse_sampler(given["sampler"])
        return given | {"sampler": name, "options": options | parse_options(given.get("options"))}


class SamplerFile(_Section):
    format_version: int = FORMAT_VERSION
    default: TaskSetting | None = None
    tasks: dict[str, TaskSetting] = {}  # by a task's name, a group or tag, or a pattern such as mmlu_*

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        return cls._known(given)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise SelectorError(f"--fewshot_sampler {path} is not a file.")
        written = read_settings(path, "file of selectors", "default or tasks")
        if (version := written.get("format_version", FORMAT_VERSION)) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise SelectorError(f"{path} has format {version}, but this icl-selectors reads {FORMAT_VERSION}. Upgrade.")
        try:
            file = cls.model_validate(written)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ", ".join(map(str, [path, *problem["loc"]]))
            raise SelectorError(f"{place}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.") from None
        if not file.settings():
            raise SelectorError(f"{path} names no selector. Give it `default:` or `tasks:`.")
        return file

    def write(self, path: Path) -> None:
        content: dict[str, Any] = {"format_version": self.format_version} | self.model_dump(exclude_defaults=True)
        first: dict[str, object] = {}
        for setting in content.get("tasks", {}).values():
            if tuned := setting.get("tuned"):  # YAML writes one object once, however many tasks were tuned together
                setting["tuned"] = first.setdefault(repr(tuned), tuned)
        write_atomically(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None).encode())

    def settings(self) -> list[TaskSetting]:
        return [*self.tasks.values(), *filter(None, [self.default])]

    def entry_for(self, task: str, groups: Sequence[str]) -> str | None:
        """Its own name, then its `groups` in turn, then the first pattern that matches it or one of them."""
        names = [task, *groups]
        patterns = (key for key in self.tasks if any(fnmatchcase(name, key) for name in names))
        return next((name for name in names if name in self.tasks), None) or next(patterns, None)
