"""lm-eval parses its 14,000 task files on every run. This keeps what it parsed, and checks it against their bytes."""

import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash
import yaml

from icl_selectors import cache
from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.patching import compat

FORMAT_VERSION = 1  # part of the entry's key


@contextmanager
def cached_index() -> Iterator[None]:
    """Makes a task manager that is built inside quicker. lm-eval still lists the files and builds its index of them."""
    import lm_eval.tasks

    files = ParsedFiles(Path(lm_eval.tasks.__file__).parent)
    with compat.indexing_with(files.settings):
        try:
            yield
        finally:  # a mistyped task's name must not cost the parsing twice
            files.store()


class ParsedFiles:
    """The task files under one folder. A file is parsed again if it, or one that it includes, has other bytes."""

    def __init__(self, folder: Path) -> None:
        self._folder = f"{folder}{os.sep}"
        self._checksum = functools.cache(_checksum)
        self._new: dict[str, Any] = {}

    def settings(self, path: Path) -> dict[str, Any]:
        if not (file := str(path)).startswith(self._folder):
            return compat.parse_task_file(file, lambda _included: None)
        if (known := self._stored.get(file)) and all(self._checksum(one) == was for one, was in known["read"].items()):
            return known["settings"]
        read = {file: self._checksum(file)}
        settings = compat.parse_task_file(file, lambda included: read.update({included: self._checksum(included)}))
        with suppress(TypeError, ValueError):
            if (copy := json.loads(json.dumps(settings))) == settings:  # JSON has no dates, and no numbers as keys
                self._new[file] = {"read": read, "settings": copy}
        return settings

    def store(self) -> None:
        """Leaves out a file that was edited while it was parsed, since either version may have been read."""
        now = functools.cache(_checksum)
        steady = {
            file: parsed
            for file, parsed in self._new.items()
            if all(now(one) == was for one, was in parsed["read"].items())
        }
        if steady:
            try:
                cache.write_json("index", self._key, self._stored | steady)
            except SelectorError as error:
                log.warning(f"The next run will index lm-eval's tasks again. {error}")

    @functools.cached_property
    def _key(self) -> str:
        parser = [_checksum(compat.task_file_parser()), yaml.__version__]
        return cache.digest(FORMAT_VERSION, self._folder, os.path.realpath(self._folder), parser)

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        return cache.read_json("index", self._key) or {}


def _checksum(file: str) -> str | None:
    """Of the bytes, since a quick edit can leave a file's size and times as they were."""
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path would double the time)
            place = os.path.realpath(file) if os.path.islink(file) else ""  # noqa: PTH114
            return xxhash.xxh3_128_hexdigest(stream.read()) + place  # a link's includes lie beside its target
    except OSError:
        return None
