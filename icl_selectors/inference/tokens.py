"""Token sequences as strings, one character a token, so that sorting and searching them run at C speed."""

from collections.abc import Iterable


def as_string(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


def as_tokens(string: str) -> list[int]:
    return list(map(ord, string))


def shared_length(first: str, second: str) -> int:
    """The length of the longest common prefix."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first.startswith(second[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
