"""A pool's vectors, block by block, so that a pool larger than memory can be searched."""

from collections.abc import Callable, Iterator, Mapping, Sequence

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

    @staticmethod
    def joined(first: "Vectors", second: "Vectors") -> "Vectors":
        """The layers of both, side by side."""
        return Vectors(lambda number: torch.cat([first._load(number), second._load(number)], dim=1), len(first))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Vectors":
        load = self._load
        return Vectors(lambda number: change(load(number)), self._rows)

    def block(self, number: int) -> Tensor:
        if (block := self._resident.get(number)) is None:
            block = self._load(number)
            if (len(self._resident) + 1) * BLOCK * block[0].nbytes <= RESIDENT_BYTES:
                self._resident[number] = block
        return block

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
