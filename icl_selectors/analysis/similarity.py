"""How alike two texts are: the same label, or a sentence encoder's cosine."""

from collections.abc import Sequence

from icl_selectors.encoding.encoder import Encoder

Comparison = tuple[Sequence[str], Sequence[str]]  # texts that are all right, and the texts to hold against them


def mean_similarity(comparisons: Sequence[Comparison], encoder: Encoder | None) -> list[float]:
    """For each, the mean over its other texts of their likeness to the nearest right one. No encoder: exact match."""
    pairs = [[[text.strip() for text in side] for side in comparison] for comparison in comparisons]
    if encoder is None:
        return [sum(text in right for text in others) / len(others) for right, others in pairs]
    texts = sorted({text for pair in pairs for side in pair for text in side})
    vectors, rows = encoder.encode(texts)[:, 0], {text: row for row, text in enumerate(texts)}
    sides = ([vectors[[rows[text] for text in side]] for side in pair] for pair in pairs)
    return [(others @ right.T).amax(1).mean().item() for right, others in sides]
