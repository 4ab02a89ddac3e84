"""The one way to tell that code has changed, for the keys of selections, of shared pools and of a study's cells."""

import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from icl_selectors import cache
from icl_selectors.cache.source_files import files_digest, is_library, library_version

_WRAPPERS = property | functools.cached_property | classmethod | staticmethod | functools.partial


def code_digest(value: Any, *, live: bool = True) -> str:
    """Changes with the data and the code in `value`, and with any helper or constant that this code names.

    `live` reads those from memory, where a notebook edits them, and raises TypeError for one that cannot be read, such
    as an open file. Otherwise a module's file stands for them, and what it builds up as it runs does not count.
    """
    reader = _Reader(live)
    return cache.digest(reader.read(value), files_digest(reader.files))


class _Reader:
    def __init__(self, live: bool) -> None:
        self.files: set[Path] = set()
        self._live = live
        self._seen: set[int] = set()

    def read(self, value: Any) -> Any:
        """As JSON values."""
        if isinstance(value, str | bytes | int | float | None):
            return repr(value)
        if id(value) in self._seen:
            return getattr(value, "__name__", "itself")
        self._seen.add(id(value))
        found = self._parts(value)
        if not isinstance(value, ModuleType | type | FunctionType):  # data is passed over only inside itself
            self._seen.remove(id(value))
        return found

    def _parts(self, value: Any) -> Any:
        read = self.read
        match value:
            case list() | tuple():
                return list(map(read, value))
            case set() | frozenset():
                return read(sorted(value, key=repr))
            case Mapping():
                fields: Any = vars(value) if dataclasses.is_dataclass(value) else {}  # lm-eval's configs are both
                return read([*value.items(), *fields.items()])
            case CodeType():
                return [value.co_code.hex(), value.co_names, read(value.co_consts)]
            case ModuleType():
                return [value.__name__, _version(value.__name__)]
            case MethodType():
                return read([value.__self__ if self._live else type(value.__self__), value.__func__])
            case type() | FunctionType() if _is_library(value.__module__):
                wrapped = vars(value).get("__wrapped__")
                return [value.__module__, value.__qualname__, _version(value.__module__), read(wrapped)]
            case type():
                return self._class(value)
            case FunctionType():
                return self._function(value)
        if isinstance(value, _WRAPPERS):
            return read([getattr(value, name, None) for name in ("__func__", "fget", "func", "args", "keywords")])
        if hasattr(value, "__wrapped__"):
            return read(value.__wrapped__)
        if hasattr(value, "__dict__") and (dataclasses.is_dataclass(value) or not _is_library(type(value).__module__)):
            return read([type(value), vars(value)])
        if not self._live:
            return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
        try:
            return hashlib.sha256(pickle.dumps(value)).hexdigest()
        except Exception as error:  # an object pickles itself, and can fail in any way
            raise TypeError(f"cannot read a {type(value).__name__}") from error

    def _class(self, cls: type) -> Any:
        if self._note_file(getattr(sys.modules.get(cls.__module__), "__dict__", {})) and not self._live:
            return [cls.__qualname__, self.read(cls.__bases__)]
        own = vars(cls).items()
        if issubclass(cls, BaseModel):  # its fields' values are the selector's options
            members = {name: one for name, one in own if isinstance(one, FunctionType | _WRAPPERS)}
        else:
            members = {name: one for name, one in own if inspect.isfunction(one) or not name.startswith(("__", "_abc"))}
        return self.read([cls.__bases__, members])

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
        own = [code, function.__defaults__, function.__kwdefaults__, cells]
        if not self._live and self._note_file(function.__globals__):
            return self.read(own)
        named = {name: function.__globals__.get(name) for name in _operands(code, "LOAD_GLOBAL", "LOAD_NAME")}
        named |= {module.__name__: module for module in _imported_inside(code)}
        modules = [one for one in named.values() if isinstance(one, ModuleType) and not _is_library(one.__name__)]
        attributes = list(_operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"))
        return self.read([own, named, [[vars(module).get(name) for name in attributes] for module in modules]])

    def _note_file(self, module: Mapping[str, Any]) -> bool:
        """A script is left out, since it also names the model and the task."""
        file = Path(module.get("__file__") or "").resolve()
        if module.get("__name__") == "__main__" or file.suffix != ".py" or not file.is_file():
            return False
        if not is_library(file):  # as is a decorator's, which took the name of the user's function
            self.files.add(file)
        return True


def _operands(code: CodeType, *operations: str) -> Iterator[str]:
    """The names that these operations take, in nested functions too."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _operands(instruction.argval, *operations)


def _imported_inside(code: CodeType) -> Iterator[ModuleType]:
    """The user's own modules that a function imports as it runs."""
    for name in _operands(code, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and not is_library(Path(str(spec.origin)).resolve()):
                yield importlib.import_module(name)


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module in sys.builtin_module_names or (file is not None and is_library(Path(file).resolve()))


def _version(module: str) -> str:
    package = module.partition(".")[0]
    return "" if package in sys.stdlib_module_names or not _is_library(module) else library_version(package)
