"""`labels=shuffled` and `labels=abstract`: the same shots with other labels, to see what a model takes from them."""

from collections.abc import Sequence

import numpy as np

NO_LABELS = "the answers here are free text, or choices that differ from doc to doc"
_SYMBOLS = "BCDFGHJKLMPQRSVWXZ"  # one token each. Vowels are words, and Y, N and T may be read as labels.


class Relabelling:
    """With `mode="true"` it changes nothing."""

    def __init__(self, mode: str, labels: Sequence[str], seed: int) -> None:
        self.mode, self._labels, self._seed = mode, list(labels), seed
        self.symbols: dict[str, str] = {}
        if mode == "abstract":
            symbols = _SYMBOLS if len(labels) <= len(_SYMBOLS) else [str(100 + n) for n in range(max(900, len(labels)))]
            drawn = np.random.default_rng([seed, 3]).permutation(len(symbols))
            self.symbols = {label: symbols[place] for label, place in zip(labels, drawn, strict=False)}

    def of_shot(self, number: int, label: str) -> str:
        """A row has one label in all prompts, so that fixed shots stay a shared prefix."""
        if self.mode == "shuffled":
            return self._labels[np.random.default_rng([self._seed, 4, number]).integers(len(self._labels))]
        return self.of_choice(label)

    def of_choice(self, label: str) -> str:
        return self.symbols.get(label, label)
