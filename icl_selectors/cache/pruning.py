"""What the cache holds, and which of it may go. Only names that the cache itself gives are ever removed."""

import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from icl_selectors import cache
from icl_selectors.errors import SelectorError

KINDS: tuple[str, ...] = get_args(cache.Kind)
COSTLY = ("scores", "training", "checkpoints")  # hours of an LM or of training
TEMPORARY = "temporary"
RECENT_SECONDS = 3600  # a live run may still be writing or reading what it touched this lately

_ENTRY = re.compile(r"(?P<key>[0-9a-f]{40})(-\w+)?(\.json|\.safetensors)?")
_STAGED = re.compile(rf"\.{_ENTRY.pattern}\.[0-9a-f]{{32}}\.tmp")


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    kind: str
    key: str  # of the lock under which it is made
    size: int
    last_used: float

    @property
    def age(self) -> float:
        return time.time() - self.last_used


def entries() -> list[CacheEntry]:
    """Least recently used first."""
    found = []
    for kind in KINDS:
        for path in _children(kind):
            if name := _ENTRY.fullmatch(path.name) or _STAGED.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another run has just moved or removed it
                    found.append(
                        CacheEntry(path, kind if name.re is _ENTRY else TEMPORARY, name["key"], *_measure(path))
                    )
    return sorted(found, key=lambda entry: entry.last_used)


def linked_kinds() -> list[str]:
    """The kinds whose folder is a link. These are neither counted nor pruned."""
    return [kind for kind in KINDS if (cache.root() / kind).is_symlink()]


def prune(
    kinds: Collection[str], older_than: float | None, max_size: int | None, *, dry_run: bool
) -> tuple[list[CacheEntry], list[CacheEntry]]:
    """The entries that went, and those that stayed only because a run may be using them.

    Left-over temporary files always go. An entry of these `kinds` goes if it has not been used for `older_than`
    seconds, or while the whole cache is over `max_size` bytes. With neither limit, they all go.
    """
    held = sorted(entries(), key=lambda entry: entry.kind != TEMPORARY)
    size, busy = total_size(held), _a_run_is_working()

    def unwanted(entry: CacheEntry) -> bool:
        limits = [] if older_than is None else [entry.age > older_than]
        limits += [] if max_size is None else [size > max_size]
        return entry.kind == TEMPORARY or (entry.kind in kinds and any(limits or [True]))

    removed, in_use = [], []
    for entry in filter(unwanted, held):
        with _claimed(entry.key) as ours:
            if not ours or (entry.age < RECENT_SECONDS and (busy or entry.kind == TEMPORARY)):
                in_use.append(entry)
                continue
            if not dry_run:
                _remove(entry.path)
        removed.append(entry)
        size -= entry.size
    return removed, in_use


def total_size(held: Sequence[CacheEntry]) -> int:
    return sum(entry.size for entry in held)


def _children(name: str) -> list[Path]:
    folder = cache.root() / name
    try:
        return [] if folder.is_symlink() else list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise SelectorError(f"Cannot read {folder}: {error.strerror}.") from error


def _measure(path: Path) -> tuple[int, float]:
    """Its bytes and its latest use. A link counts as itself."""
    own = path.lstat()
    if not stat.S_ISDIR(own.st_mode):
        return own.st_size, own.st_mtime
    files = [Path(folder, name).lstat() for folder, _, names in os.walk(path) for name in names]
    return sum(file.st_size for file in files), max(status.st_mtime for status in [own, *files])


def _a_run_is_working() -> bool:
    for path in _children("locks"):
        with _claimed(path.stem) as ours:
            if not ours:
                return True
    return False


@contextmanager
def _claimed(key: str) -> Iterator[bool]:
    """Holds the entry's lock, if it ever had one. Lock files stay: removing one would let two runs hold it at once."""
    file = cache.root() / "locks" / f"{key}.lock"
    if file.is_file() and not file.is_symlink():
        with cache.lock(key, wait=False) as ours:
            yield ours
    else:
        yield True


def _remove(path: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)  # which removes the links inside, and never what they lead to
            else:
                path.unlink()
    except OSError as error:
        raise SelectorError(f"Cannot remove {path}: {error.strerror}.") from error
