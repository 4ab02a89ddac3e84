"""A pool's vectors, block by block, so that a pool larger than memory can be searched."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

BLOCK = 2048  # rows a file: about a minute of BERT on two cores, which is the most that a killed run loses
RESIDENT_BYTES = 2**31  # blocks past this are mapped from disk again at each use


class Vectors:
    """Rows x layers x width."""

    def __init__(self, load: Callable[[int], Tensor], rows: int) -> None:
        self._load = load
        self._rows = rows
        self._resident: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return self._rows

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the way to get the vectors or, where that is a lambda or the like, the vectors themselves."""
        try:
            pickle.dumps(self._load)
        except (pickle.PicklingError, AttributeError, TypeError):
            return Vectors, ([block for _, block in self.blocks()].__getitem__, self._rows)
        return Vectors, (self._load, self._rows)

    @staticmethod
    def joined(first: "Vectors", second: "Vectors") -> "Vectors":
        """The layers of both, side by side."""
        return Vectors(partial(_side_by_side, first._load, second._load), len(first))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Vectors":
        return Vectors(partial(_changed, self._load, change), self._rows)

    def block(self, number: int) -> Tensor:
        if (block := self._resident.get(number)) is None:
            block = self._load(number)
            if (len(self._resident) + 1) * BLOCK * block[0].nbytes <= RESIDENT_BYTES:
                self._resident[number] = block
        return block

    def unload(self) -> None:
        """Frees the device until a block is next used."""
        self._resident.clear()

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """Each block with the number of its first row."""
        for start in range(0, self._rows, BLOCK):
            yield start, self.block(start // BLOCK)

    def take(self, rows: Sequence[int] | Tensor) -> Tensor:
        wanted = torch.as_tensor(rows, dtype=torch.long).cpu()
        first = self.block(0)
        taken = first.new_empty(*wanted.shape, *first.shape[1:])
        for number in (wanted // BLOCK).unique().tolist():
            here = wanted // BLOCK == number
            taken[here] = self.block(number)[wanted[here] % BLOCK]
        return taken


def _side_by_side(first: Callable[[int], Tensor], second: Callable[[int], Tensor], number: int) -> Tensor:
    return torch.cat([first(number), second(number)], dim=1)


def _changed(load: Callable[[int], Tensor], change: Callable[[Tensor], Tensor], number: int) -> Tensor:
    return change(load(number))


class TokenVectors:
    """For each row, tokens x width. These are large, so they stay on disk."""

    def __init__(self, load: Callable[[int], Mapping[str, Tensor]]) -> None:
        self._load = load

    def take(self, rows: Sequence[int]) -> list[Tensor]:
        blocks = {number: self._load(number) for number in {row // BLOCK for row in rows}}
        taken = []
        for row in rows:
            block = blocks[row // BLOCK]
            start, end = block["offsets"][row % BLOCK : row % BLOCK + 2].tolist()
            taken.append(block["vectors"][start:end])
        return taken
