"""`icl-select cache`: show or prune the cache."""

import argparse
import math
import re
from typing import TYPE_CHECKING

from icl_selectors.errors import SelectorError, unknown

if TYPE_CHECKING:
    from icl_selectors.cache.pruning import CacheEntry

DAY = 86_400
CONTENTS = {
    "vectors": "encoded texts",
    "selections": "each doc's ranked shots",
    "scores": "models' scores of candidate shots, and rationales (costly)",
    "training": "unfinished training, to resume from (costly)",
    "checkpoints": "trained selectors (costly)",
    "facts": "small notes on models and pools",
    "index": "lm-eval's task files, parsed",
    "temporary": "files being written, or left by a killed run",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "prune"), default="show", help="default: show")
    prune = parser.add_argument_group(
        "prune",
        "With no flag, it removes only left-over temporary files. LM scores, unfinished training and checkpoints go "
        "only if --kind names them.",
    )
    prune.add_argument("--older_than", type=float, metavar="DAYS", help="remove what has not been used for this long")
    prune.add_argument("--max_size", metavar="SIZE", help="remove the least recently used, down to a size such as 5GB")
    prune.add_argument(
        "--kind",
        action="append",
        metavar="K1,K2",
        help=f"prune only these, and wholly if there is no other limit: {', '.join(CONTENTS)}, or all",
    )
    prune.add_argument("--dry_run", "--dry-run", action="store_true", help="say what would go, and remove nothing")


def run(args: argparse.Namespace) -> None:
    from icl_selectors import cache
    from icl_selectors.cache import pruning

    limited = args.older_than is not None or args.max_size is not None
    if args.action == "show" and (limited or args.kind or args.dry_run):
        raise SelectorError("--older_than, --max_size, --kind and --dry_run go with `icl-select cache prune`.")
    if args.older_than is not None and not 0 <= args.older_than < math.inf:
        raise SelectorError(f"--older_than takes a number of days from 0 up, not {args.older_than}.")
    max_size = None if args.max_size is None else _bytes(args.max_size)
    cheap = [kind for kind in pruning.KINDS if kind not in pruning.COSTLY]
    kinds = _kinds(args.kind) if args.kind else cheap if limited else []
    print(f"Cache: {cache.root()} (ICL_SELECTORS_CACHE moves it)\n")
    if args.action == "show":
        print(_table(held) if (held := pruning.entries()) else "It is empty.")
    else:
        _prune(kinds, None if args.older_than is None else args.older_than * DAY, max_size, args.dry_run)
    for kind in pruning.linked_kinds():
        print(f"The folder {kind} is a link, so it is neither counted nor pruned.")


def _prune(kinds: list[str], older_than: float | None, max_size: int | None, dry_run: bool) -> None:
    from icl_selectors.cache.pruning import entries, prune, total_size

    before = total_size(entries())
    removed, in_use = prune(kinds, older_than, max_size, dry_run=dry_run)
    print(f"{'Would remove' if dry_run else 'Removed'}:\n{_table(removed)}\n" if removed else "Nothing to remove.")
    left = before - total_size(removed)
    print(f"That {'would leave' if dry_run else 'leaves'} {_size(left)}.")
    if in_use:
        print(f"Kept {_size(total_size(in_use))} that a run may be using. Prune again when it has ended.")
    if max_size is not None and left - total_size(in_use) > max_size:
        print(f"To get under {_size(max_size)}, name more kinds with --kind. Costly ones go only when named.")


def _kinds(given: list[str]) -> list[str]:
    names = [name.strip() for name in ",".join(given).split(",")]
    for name in names:
        if name not in (*CONTENTS, "all"):
            raise unknown("kind", name, [*CONTENTS, "all"])
    return list(CONTENTS) if "all" in names else names


def _bytes(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    # Stricter than pydantic, which would read "5" as five bytes and "1,5GB" as one.
    if not re.fullmatch(r"0|\d+(\.\d+)? ?(b|[kmgt]i?b)", text, re.IGNORECASE):
        raise SelectorError(f"--max_size takes a size with its unit, such as 500MB or 5GB, not {text!r}.")
    return TypeAdapter(ByteSize).validate_python(text)


def _size(count: int) -> str:
    from pydantic import ByteSize

    return ByteSize(count).human_readable(decimal=True, separator=" ")


def _table(held: "list[CacheEntry]") -> str:
    from tabulate import tabulate

    from icl_selectors.cache.pruning import total_size

    by_kind = {kind: part for kind in CONTENTS if (part := [entry for entry in held if entry.kind == kind])}
    rows = [
        (kind, f"{len(part):,}", _size(total_size(part)), CONTENTS.get(kind))
        for kind, part in (by_kind | {"total": held}).items()
    ]
    return tabulate(rows, ["kind", "entries", "size", ""], colalign=("left", "right", "right"), disable_numparse=True)
