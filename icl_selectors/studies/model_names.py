"""One name for many checkpoints: `runs/checkpoint-*`, and `org/model@{step1000,step2000}`."""

import glob
import re
from pathlib import Path

from icl_selectors.errors import SelectorError

_BRACES = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)(?:\.\.([1-9][0-9]*))?")
_MOST = 1000


def checkpoints(name: str) -> list[tuple[str, str | None]]:
    """Each folder or name that it stands for, with its revision. A folder that exists is only ever itself."""
    if Path(name).expanduser().exists():
        return [(name, None)]
    if braces := _BRACES.search(name):
        words = _alternatives(braces[1], name)
        return [one for word in words for one in checkpoints(name[: braces.start()] + word + name[braces.end() :])]
    if re.search(r"[*?[]", name):
        found = glob.glob(str(Path(name).expanduser()), recursive=True)  # noqa: PTH207  (Path.glob takes no absolute one)
        if not (folders := [path for path in found if Path(path).is_dir()]):
            raise SelectorError(f"No folder matches {name}.")
        return [(folder, None) for folder in sorted(folders, key=_by_numbers)]
    model, at, revision = name.rpartition("@")
    if at and not (model and revision and not Path(model).expanduser().exists()):
        raise SelectorError(f"Cannot read {name}: write a model of the Hub and a revision, as in org/model@step1000.")
    return [(model, revision) if at else (name, None)]


def _alternatives(text: str, name: str) -> list[str]:
    """As in a shell: `a,b`, or `first..last..step`."""
    if not (found := _RANGE.fullmatch(text)):
        words = [word.strip() for word in text.split(",") if word.strip()]
    else:
        numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
        words = [str(number).zfill(len(found[1])) for number in numbers[: _MOST + 1]]
    if not 0 < len(words) <= _MOST:
        raise SelectorError(f"{name} should stand for 1 to {_MOST:,} models, as {{a,b}} and {{1000..9000..2000}} do.")
    return words


def _by_numbers(path: str) -> list[object]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", path))]
