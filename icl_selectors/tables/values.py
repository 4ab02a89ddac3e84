"""Values as text. No text is turned into a number or a null, and a typed value becomes what JSON writes for it."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from icl_selectors.errors import SelectorError


class Number(str):
    """A JSON number as it was typed: 1.50 is not 1.5."""


# pandas and Python write NaN for a value that is missing.
DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda name: None if name == "NaN" else Number(name)
)
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def is_text(value: object) -> bool:
    return isinstance(value, str) and not isinstance(value, Number)


def plain(value: Any) -> Any:
    """With Python's own numbers, and None for NaN."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    return json.loads(value) if isinstance(value, Number) else None if _is_nan(value) else value


def as_text(value: object) -> str:
    return "" if value is None or _is_nan(value) else tidy(str(value) if isinstance(value, str) else as_json(value))


def as_json(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(name)}: {as_json(part)}" for name, part in value.items()) + "}"
    return str(value) if isinstance(value, Number) else json.dumps(plain(value), ensure_ascii=False, default=str)


def tidy(value: str) -> str:
    """Without what nobody can see: spaces around one line (code keeps its indent), and how an accent is stored."""
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise SelectorError(f"the value {value!a:.80} holds half a character, as when an emoji is cut.") from error
    return unicodedata.normalize("NFC", value if "\n" in value else value.strip())


def unpacked(text: str) -> Any:
    """The list or object that a cell spells out, as JSON or as pandas writes one. Any other text stays as it is."""
    if not (text := text.strip()).startswith(("[", "{")):
        return text
    with suppress(ValueError):
        return DECODER.decode(text)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError):
        if not re.search(r"'\s*'", _QUOTED.sub("'", text)):  # or NumPy's ['a' 'b'] would pass for ['ab']
            return ast.literal_eval(text)
    raise SelectorError(f'{text!r:.60} starts like a list or an object, but is not JSON such as ["a", "b"].')


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)
