"""Reads a YAML file that someone typed. It holds plain values only, so reading it runs no code."""

import re
from pathlib import Path
from typing import Any

import yaml

from icl_selectors.errors import SelectorError

_LARGEST_FILE = 1_000_000


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would silently drop half of a file."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_settings(path: Path, kind: str, needs: str) -> dict[str, Any]:
    """`kind` names such a file in messages, and `needs` the keys that it must have."""
    if path.stat().st_size > _LARGEST_FILE:
        raise SelectorError(f"{path} is too large to be a {kind}.")
    try:
        content = path.read_bytes()
        written = yaml.load(content, _Loader)
    except OSError as error:
        raise SelectorError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        _refuse_no_break_spaces(content, path)
        # Not the error's own text, which quotes the line, and so perhaps an API key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SelectorError(f"{path}{line}: {_yaml_problem(error, kind)}.") from None
    except yaml.reader.ReaderError as error:
        raise SelectorError(f"{path} is not UTF-8 text, from position {error.position}. Save it as UTF-8.") from None
    except ValueError as error:
        raise SelectorError(f"{path} has a value that YAML takes for a date ({error}). Put it in quotes.") from None
    if not isinstance(written, dict):
        _refuse_no_break_spaces(content, path)
        raise SelectorError(f"{path} should hold `key: value` lines, with at least {needs}.")
    return written


def _refuse_no_break_spaces(content: bytes, path: Path) -> None:
    """Text pasted from a web page has them. YAML takes them for letters, and then blames another line."""
    for number, line in enumerate(content.decode(errors="replace").splitlines(), 1):
        if re.search(r"(^ *-?|:)\xa0", line):
            raise SelectorError(f"{path}, line {number}: replace the no-break space (U+00A0) with a plain one.")


def _yaml_problem(error: yaml.MarkedYAMLError, kind: str) -> str:
    problem = str(error.problem)
    if "'`'" in problem:
        return "YAML does not allow ` here; remove the ``` lines of a pasted code block"
    if "'\\t'" in problem:
        return "YAML does not allow tabs here; use spaces"
    if "constructor for the tag" in problem:
        return f"a {kind} holds plain values only, and no tags such as !function"
    return f"{problem}, {error.context}" if error.context else problem
