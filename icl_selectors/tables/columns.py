"""Finds the columns that were asked for among those that a file has."""

import unicodedata
from collections.abc import Sequence

from icl_selectors.errors import SelectorError, unknown


def column_key(name: str) -> str:
    """Equal for names that differ only in letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def column_position(names: Sequence[str], wanted: str) -> int:
    alike = [position for position, name in enumerate(names) if column_key(name) == column_key(wanted)]
    found = [position for position in alike if names[position].strip() == wanted] or alike
    if not found:
        raise unknown("column", wanted, [name.strip()[:60] for name in names if name.strip()])
    if len(found) > 1:
        raise SelectorError(f"columns {found[0] + 1} and {found[1] + 1} are both called {wanted!r}. Rename one.")
    return found[0]
