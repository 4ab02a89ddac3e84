"""The layer probe: which layer of the untrained encoder already finds the shot that the LM likes best."""

from collections.abc import Sequence

from icl_selectors.encoding.encoder import Encoder
from icl_selectors.encoding.search import nearest
from icl_selectors.selectors.base import QUERY_BLOCK

TOP = 10


def layer_hits(encoder: Encoder, inputs: Sequence[str], anchors: Sequence[int], positives: Sequence[int]) -> list[int]:
    """For each layer, how many anchors have their positive among their `TOP` nearest other rows of `inputs`."""
    layers = range(1, encoder.depth + 1)
    encoder.vectors(inputs, layers)  # one pass stores them all, and then one layer at a time is in memory
    hits = []
    for layer in layers:
        pool, found = encoder.vectors(inputs, [layer]), []
        for start in range(0, len(anchors), QUERY_BLOCK):
            block = anchors[start : start + QUERY_BLOCK]
            found += nearest(pool, pool.take(block), TOP, [{anchor} for anchor in block])
        hits.append(sum(positive in top.ids for positive, top in zip(positives, found, strict=True)))
    return hits
