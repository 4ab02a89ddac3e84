"""Words, and a BM25 index over them."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_TOKEN = regex.compile(rf"(?V1)[\w--[{_UNSPACED}]]+|\S")
_UNSPACED_PAIR = regex.compile(rf"[{_UNSPACED}]{{2}}")
_ASCII_TOKEN = regex.compile(r"(?a)\w+|\S")


def words(text: str) -> list[str]:
    """Lower-case words and single marks. A script without spaces gives its characters and their pairs."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold()
    return _TOKEN.findall(text) + _UNSPACED_PAIR.findall(text, overlapped=True)


class BM25Index:
    """Okapi's term weights with Lucene's IDF, which stays positive however common a word is."""

    def __init__(self, texts: Sequence[str], k1: float = 1.5, b: float = 0.75) -> None:
        import bm25s

        self._vocabulary: dict[str, int] = {}
        self._size = len(texts)
        rows = [[self._vocabulary.setdefault(word, len(self._vocabulary)) for word in words(text)] for text in texts]
        self._index = bm25s.BM25(k1=k1, b=b, method="atire", idf_method="lucene", csc_backend="scipy")
        if self._vocabulary:
            self._index.index((rows, self._vocabulary), create_empty_token=False, show_progress=False)

    def scores(self, query: str) -> NDArray[np.float32]:
        known = [self._vocabulary[word] for word in words(query) if word in self._vocabulary]
        return self._index.get_scores_from_ids(known) if known else np.zeros(self._size, np.float32)


def top_rows(scores: NDArray[np.float32], k: int) -> NDArray[np.intp]:
    """The positions of the `k` largest scores, the earlier one first where they tie."""
    k = min(k, len(scores))
    contenders = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:k]]
