"""The short forms that people type: `a,b`, `key=value,key=value` and `mlsm(batch=8)`."""

import json
import re
from typing import Any

_NAME_AND_OPTIONS = re.compile(r"([^()=]+?)\s*(?:\((.*)\))?", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None}


def split_list(text: str) -> list[str]:
    """Splits at the commas that stand outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def parse_pairs(text: str) -> dict[str, Any]:
    pairs = [item.partition("=") for item in split_list(text)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("write these as key=value,key=value")  # not quoted, since the text may hold an API key
    return {key.strip(): _typed(value.strip()) for key, _, value in pairs}


def parse_sampler(text: str) -> tuple[str, dict[str, Any]]:
    match = _NAME_AND_OPTIONS.fullmatch(text.strip())
    if not match:
        raise ValueError(
            f"cannot read {text!r}; write a name, or options as in mlsm(batch=8,n_layers=2), in quotes inside [...]"
        )
    return match[1], parse_pairs(match[2] or "")


def _typed(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else json.loads(text)
    except ValueError:
        return text
