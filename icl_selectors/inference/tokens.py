"""Token sequences as strings, one character a token, so that sorting and searching them run at C speed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise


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


def pieces(start: int, stop: int, most: int) -> Iterator[tuple[int, int]]:
    """The starts and stops of the fewest even pieces of at most `most` tokens."""
    count = max(1, -(-(stop - start) // most))
    return pairwise(start + (stop - start) * number // count for number in range(count + 1))


def unshared_lengths(strings: Sequence[str]) -> list[int]:
    """How many tokens each string adds to the prefix tree of them all, so that the sum counts a shared prefix once."""
    lengths, previous = [0] * len(strings), ""
    for number in sorted(range(len(strings)), key=strings.__getitem__):
        lengths[number] = len(strings[number]) - shared_length(previous, strings[number])
        previous = strings[number]
    return lengths
