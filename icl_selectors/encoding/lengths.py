"""Texts that are longer than a model reads: how many there are, and what of them it needs."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from icl_selectors import cache

_SPECIAL_TOKENS = 8  # more than a tokenizer adds
_BATCH = 64
_MARGIN = 16  # tokens, since the word at a cut may be read anew


def length_warnings(
    texts: Sequence[str], what: str, fate: str, tokens: int, tokenizer: Callable[[], Any], identity: object
) -> list[str]:
    """`what` names the texts, and `fate` says what becomes of those with more than `tokens`."""
    # No text has more tokens than bytes, so short ones need no tokenizer.
    long = Counter(str(text) for text in texts if len(text.encode(errors="replace")) + _SPECIAL_TOKENS > tokens)

    def count() -> int:
        distinct = list(long)
        batches = (distinct[start : start + _BATCH] for start in range(0, len(distinct), _BATCH))
        lengths = (len(ids) for batch in batches for ids in tokenizer()(batch, verbose=False).input_ids)
        return sum(times for times, length in zip(long.values(), lengths, strict=True) if length > tokens)

    if not long or not (cut := cache.remember(cache.digest("cut", identity, tokens, list(long.items())), count)):
        return []
    return [
        f"{cut:,} of {len(texts):,} {what} have more than {tokens:,} tokens, {fate}. Name the part to compare with "
        "query=TEMPLATE, or choose a model that reads more."
    ]


def shortened_pairs(pairs: Sequence[tuple[str, str]], tokenizer: Any, window: int) -> list[tuple[str, str]]:
    """Pairs that the tokenizer cuts to the same tokens. Of whole texts, it would pair every piece that it cut off."""
    cuts: dict[str, tuple[int, str, str]] = {}
    for text in {text for pair in pairs for text in pair if len(text.encode(errors="replace")) > window}:
        spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False).offset_mapping
        lengths = [min(len(spans), window + _MARGIN * times) for times in (1, 2)]
        shorter, longer = (_kept(text, spans, length, tokenizer.truncation_side) for length in lengths)
        cuts[text] = len(spans), shorter, longer

    def shortened(first: str, second: str) -> tuple[str, str]:
        """The longer text stays the longer, since it gets the odd token."""
        one, other = (cuts.get(text, (0, text, text)) for text in (first, second))
        return (one[2], other[1]) if one[0] > other[0] else (one[1], other[2])

    return [shortened(*pair) for pair in pairs]


def _kept(text: str, spans: Sequence[tuple[int, int]], tokens: int, side: str) -> str:
    if tokens == len(spans):
        return text
    return text[: spans[tokens - 1][1]] if side == "right" else text[spans[-tokens][0] :]
