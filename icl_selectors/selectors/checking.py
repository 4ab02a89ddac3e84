"""Checks the value of `--fewshot_sampler` and its options, before anything slow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icl_selectors.core.sampler_file import SamplerFile, names_a_file
from icl_selectors.errors import SelectorError, unknown
from icl_selectors.selection.options import Options
from icl_selectors.selection.typed import check_shots
from icl_selectors.selectors.registry import Sampler, make_selector, selector_class, stock_name

TRUST = "trust_file"  # among the options: the file of selectors may run code


def check_sampler(sampler: Sampler | None, options: Mapping[str, Any]) -> None:
    if names_a_file(sampler):
        checked_file(Path(str(sampler)).expanduser(), options)
    elif sampler is not None and not stock_name(sampler):
        make_selector(sampler, **options)


def checked_file(path: Path, flags: Mapping[str, Any]) -> SamplerFile:
    file = SamplerFile.read(path)
    try:
        if flags.get(TRUST) is not True and (unsafe := unsafe_settings(file)):
            raise SelectorError(
                f"these settings could run its author's code: {', '.join(unsafe)}. "
                f"If you trust the file, add --fewshot_sampler_args {TRUST}=true."
            )
        for setting in file.settings():
            check_shots(setting.num_fewshot or 0)
            if not stock_name(setting.sampler):
                options: dict[str, Any] = setting.options | options_for(setting.sampler, flags)
                make_selector(setting.sampler, **options)
            elif setting.options:
                raise SelectorError(f"{setting.sampler} is lm-eval's own sampler, and takes no options.")
    except SelectorError as error:
        raise SelectorError(f"{path}: {error}") from error
    known = {TRUST, *Options.model_fields, *(name for one in file.settings() for name in _fields(one.sampler))}
    for name in flags.keys() - known:
        raise unknown(f"option of the selectors in {path}", name, known)
    return file


def unsafe_settings(file: SamplerFile) -> list[str]:
    found = []
    for setting in file.settings():
        if ":" in setting.sampler:  # even a look at its options would import it
            found.append(f"sampler {setting.sampler}")
        elif not stock_name(setting.sampler):
            kind, asked = _options_type(setting.sampler), setting.options.items()
            safe = [name for name, one in asked if kind.is_harmless(name, one) or kind.is_plain_template(name, one)]
            found += [
                f"option {name}"
                for name in setting.options
                if name not in safe and (name in kind.model_fields or kind is Options)
            ]
    return list(dict.fromkeys(found))


def options_for(sampler: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the flag's options that this selector has."""
    return {name: value for name, value in flags.items() if name in _fields(sampler)}


def _fields(sampler: str) -> Mapping[str, object]:
    return {} if stock_name(sampler) else _options_type(sampler).model_fields


def _options_type(sampler: str) -> type[Options]:
    return getattr(selector_class(sampler), "options_type", Options)
