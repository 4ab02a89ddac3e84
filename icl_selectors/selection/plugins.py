"""Finds a selector by name. Built-in ones use the same entry-point group as other packages' do."""

import functools
import pkgutil
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from icl_selectors.errors import SelectorError, brief, unknown

GROUP = "icl_selectors.selectors"


@functools.cache
def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def load(name: str) -> Any:
    """What a short name or `module:Class` stands for."""
    entry = installed().get(name) or installed().get(name.strip().lower())
    if entry is None and ":" not in name:
        raise unknown("selector", name, installed())
    try:
        return entry.load() if entry else _import(name.strip())
    except Exception as error:  # another package's import can fail in any way
        home = f" ({entry.value})" if entry else ""
        raise SelectorError(f"The selector {name!r}{home} does not load: {brief(error)}") from error


def _import(name: str) -> object:
    """A command's path lacks the working folder, where a researcher's own module is likely to be."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return pkgutil.resolve_name(name)
