"""Reads a study from a file, from the command line, or from both."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from icl_selectors.core.pairs import parse_options
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.studies.spec import ModelSettings, SamplerSpec, Study
from icl_selectors.studies.trust import refuse_unsafe_settings

_SHIPPED = Path(str(files(__package__))) / "paper"
_LARGEST_FILE = 1_000_000

Settings = TypeVar("Settings", bound=ModelSettings)


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def read_study(source: str | None, flags: Mapping[str, Any], *, trusted: bool = False) -> Study:
    """`source` is a path or a shipped study's name. `flags` are the command line's settings, which win over it."""
    path = _locate(source) if source else None
    written = _load(path) if path else {}
    if path and isinstance(written.get("include_path"), str):
        written["include_path"] = str(path.parent / Path(written["include_path"]).expanduser())
    # Settings of models and the selectors' options are merged key by key, once the file has been checked without them.
    model_flags = {key: value for key, value in flags.items() if key in ModelSettings.model_fields}
    other_flags = {key: value for key, value in flags.items() if key not in (*model_flags, "options")}
    if "samplers" in flags:
        written.pop("baseline", None)  # it may name a sampler that is no longer there
    study = _validated(Study, written | other_flags, path, flags)
    if path and not trusted:
        refuse_unsafe_settings(study, written.keys() - other_flags.keys(), path)
        shared = [
            SamplerSpec(name=one.name, options=own) for one in study.samplers if (own := one.takes(study.options))
        ]
        refuse_unsafe_settings(study.model_copy(update={"samplers": shared}), {"samplers"}, path)
    study.options |= parse_options(flags.get("options"))
    overrides = _validated(ModelSettings, model_flags, None, flags)
    for settings in (study, *study.models, *filter(None, [study.scorer])):
        _override(settings, overrides)
    return study


def _locate(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source in shipped_studies():
        return _SHIPPED / f"{source}.yaml"
    raise SelectorError(f"{source} is not a file. {unknown('study', source, shipped_studies())}")


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would silently drop half of a study."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _load(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_FILE:
        raise SelectorError(f"{path} is too large to be a study file.")
    try:
        content = path.read_bytes()
        written = yaml.load(content, _Loader)
    except OSError as error:
        raise SelectorError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        _refuse_no_break_spaces(content, path)
        # Not the error's own text, which quotes the line, and so perhaps an API key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SelectorError(f"{path}{line}: {_yaml_problem(error)}.") from None
    except yaml.reader.ReaderError as error:
        raise SelectorError(f"{path} is not UTF-8 text, from position {error.position}. Save it as UTF-8.") from None
    except ValueError as error:
        raise SelectorError(f"{path} has a value that YAML takes for a date ({error}). Put it in quotes.") from None
    if not isinstance(written, dict):
        _refuse_no_break_spaces(content, path)
        raise SelectorError(f"{path} should hold `key: value` lines, with at least models and tasks.")
    return written


def _refuse_no_break_spaces(content: bytes, path: Path) -> None:
    """Text pasted from a web page has them. YAML takes them for letters, and then blames another line."""
    for number, line in enumerate(content.decode(errors="replace").splitlines(), 1):
        if re.search(r"(^ *-?|:)\xa0", line):
            raise SelectorError(f"{path}, line {number}: replace the no-break space (U+00A0) with a plain one.")


def _yaml_problem(error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'`'" in problem:
        return "YAML does not allow ` here; remove the ``` lines of a pasted code block"
    if "'\\t'" in problem:
        return "YAML does not allow tabs here; use spaces"
    if "constructor for the tag" in problem:
        return "a study holds plain values only, and no tags such as !function"
    return f"{problem}, {error.context}" if error.context else problem


def _validated(kind: type[Settings], given: dict[str, Any], path: Path | None, flags: Mapping[str, Any]) -> Settings:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
    first, *rest = problem["loc"] or ("",)
    if problem["type"] == "missing" and not rest:
        raise SelectorError(f"The study has no {first}: give --{first}, or `{first}:` in a study file.")
    steps = [f"entry {step + 1}" if isinstance(step, int) else step for step in rest]
    place = [f"--{first}"] if first in flags else [str(path or ""), str(first)]
    message = "is missing" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    raise SelectorError(": ".join(filter(None, [", ".join(filter(None, [*place, *steps])), message])))


def _override(settings: ModelSettings, overrides: ModelSettings) -> None:
    for key in overrides.model_fields_set:
        value = getattr(overrides, key)
        setattr(settings, key, getattr(settings, key) | value if isinstance(value, dict) else value)
