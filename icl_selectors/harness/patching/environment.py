"""lm-eval records the environment through torch, which starts `pip list` for it: a sixth of a small run."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from typing import Any

from packaging.utils import canonicalize_name

from icl_selectors.harness.patching.compat import replaced


@contextmanager
def listing_packages_without_pip() -> Iterator[None]:
    from torch.utils import collect_env

    run = collect_env.run

    def answer(command: Any) -> tuple[int, str, str]:
        is_listing = isinstance(command, list) and command[1:] == ["-mpip", "list", "--format=freeze"]
        return (0, _packages(), "") if is_listing else run(command)

    with replaced(collect_env, "run", answer):
        yield


def _packages() -> str:
    """As pip lists them: by name, and only the first of each on the path."""
    lines: dict[str, str] = {}
    for about in (found.metadata for found in distributions()):
        if "Name" in about:
            lines.setdefault(canonicalize_name(about["Name"]), f"{about['Name']}=={about['Version']}")
    return "\n".join(lines[name] for name in sorted(lines))
