"""Notices text that an encoder's vocabulary does not cover."""

import unicodedata
from collections.abc import Sequence

import regex

from icl_selectors import cache
from icl_selectors.encoding.models import ModelSource

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Han and kana are left out: one token a character is normal for them.
_SPELLED_WORD = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Hiragana}\p{Katakana}]]{3,}")


def language_warning(source: ModelSource, texts: Sequence[str]) -> str | None:
    sample = _sample(texts)
    if not cache.remember(cache.digest("unreadable", source.revision, sample), lambda: _unreadable(source, sample)):
        return None
    return (
        f"the encoder {source.name} cannot read much of this text: its words are unknown or fall apart into letters. "
        f"Pass encoder={MULTILINGUAL}, or use bm25."
    )


def looks_foreign(source: ModelSource, texts: Sequence[str]) -> bool:
    """Whether its words fall into pieces. An English vocabulary takes about 1.1 tokens for a word of English."""
    words = [word for text in _sample(texts) for word in regex.findall(r"\p{L}+", text)]
    return bool(words) and sum(map(len, source.tokenizer()(words, add_special_tokens=False).input_ids)) > 1.5 * len(
        words
    )


def _sample(texts: Sequence[str]) -> list[str]:
    return [text[:2000] for text in texts[:: max(1, len(texts) // 200)]]


def _unreadable(source: ModelSource, texts: list[str]) -> bool:
    tokenizer = source.tokenizer()

    def tokens(pieces: list[str]) -> list[int]:
        return [token for row in tokenizer(pieces, add_special_tokens=False, verbose=False).input_ids for token in row]

    everything = tokens(texts)
    if everything.count(tokenizer.unk_token_id) > 0.1 * len(everything):
        return True
    words = [word for text in texts for word in _SPELLED_WORD.findall(text)]
    letters = len(regex.findall(r"\p{L}", unicodedata.normalize("NFD", "".join(words))))
    return letters > 0.2 * sum(map(len, texts)) and len(tokens(words)) > 0.8 * letters
