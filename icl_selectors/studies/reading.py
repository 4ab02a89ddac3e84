"""Reads a study from a file, from the command line, or from both."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from icl_selectors.core.pairs import parse_options
from icl_selectors.core.settings_file import read_settings
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.studies.spec import ModelSettings, SamplerSpec, Study
from icl_selectors.studies.trust import refuse_unsafe_settings

_SHIPPED = Path(str(files(__package__))) / "paper"

Settings = TypeVar("Settings", bound=ModelSettings)
AnyStudy = TypeVar("AnyStudy", bound=Study)


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.yaml"))


def read_study(
    source: str | None,
    flags: Mapping[str, Any],
    *,
    trusted: bool = False,
    kind: type[AnyStudy] = Study,  # type: ignore[assignment]
) -> AnyStudy:
    """`source` is a path or a shipped study's name. `flags` are the command line's settings, which win over it."""
    path = _locate(source) if source else None
    written = read_settings(path, "study file", "models and tasks") if path else {}
    if path and isinstance(written.get("include_path"), str):
        written["include_path"] = str(path.parent / Path(written["include_path"]).expanduser())
    # Settings of models and the selectors' options are merged key by key, once the file has been checked without them.
    model_flags = {key: value for key, value in flags.items() if key in ModelSettings.model_fields}
    other_flags = {key: value for key, value in flags.items() if key not in (*model_flags, "options")}
    if "samplers" in flags:
        written.pop("baseline", None)  # it may name a sampler that is no longer there
    study = _validated(kind, written | other_flags, path, flags)
    if path and not trusted:
        refuse_unsafe_settings(study, written.keys() - other_flags.keys(), path)
        shared = [
            SamplerSpec(name=one.name, options=own) for one in study.samplers if (own := one.takes(study.options))
        ]
        refuse_unsafe_settings(study.model_copy(update={"samplers": shared}), {"samplers"}, path)
    study.options |= parse_options(flags.get("options"))
    overrides = _validated(ModelSettings, model_flags, None, flags)
    overridden: list[ModelSettings | None] = [study, *study.models, study.scorer]
    for settings in filter(None, overridden):
        _override(settings, overrides)
    return study


def _locate(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source in shipped_studies():
        return _SHIPPED / f"{source}.yaml"
    raise SelectorError(f"{source} is not a file. {unknown('study', source, shipped_studies())}")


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
