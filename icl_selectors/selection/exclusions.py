"""Step 2: the rows that a doc must not see. Every method, stage and fixed shot keeps to them."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from icl_selectors.encoding.banned import Mask, OtherRows
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.groups import Groups
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Banned, Facts
from icl_selectors.selection.query import Query, as_query

if TYPE_CHECKING:
    from icl_selectors.encoding.embedder import Embedder


def narrowing(options: Options) -> dict[str, Any]:
    """The options in force that can keep a doc from much of the pool."""
    asked = options.of_step("exclusions")
    return {name: asked[name] for name in ("same", "other", "max_similarity") if asked.get(name) is not None}


def under_rules(options: Options) -> str:
    """For a message about too few rows."""
    rules = " and ".join(f"{name}={value}" for name, value in narrowing(options).items())
    return rules and f" under {rules}"


def fields_named(options: Options) -> dict[str, str]:
    """By option."""
    return {name: field for name, field in narrowing(options).items() if isinstance(field, str)}


class Exclusions:
    def __init__(self, pool: Pool, options: Options, context: FitContext) -> None:
        self._pool, self._docs, self._drops_twins = pool, context.withheld, options.twins == "drop"
        self._groups = {name: Groups(name, field, pool, context) for name, field in fields_named(options).items()}
        self.same, self.other = self._groups.get("same"), self._groups.get("other")
        self._limit = narrowing(options).get("max_similarity")
        self.embedder: Embedder | None = None
        if self._limit is not None:
            from icl_selectors.encoding import embedder

            self.embedder = embedder.Embedder(options.similarity_encoder, getattr(options, "device", "auto"))

    def identity(self) -> list[object]:
        return [[groups.identity() for groups in self._groups.values()], self.embedder and self.embedder.identity]

    def identity_of(self, query: Query) -> list[object]:
        """With `identity`, all that this doc's shots can depend on. It loads no model."""
        rows_like, groups = self._pool.rows_like, [groups.of(query) for groups in self._groups.values()]
        return [query.identity(), sorted(rows_like([query.question])), sorted(rows_like(query.never)), groups]

    def learn(self) -> Facts:
        warnings = []
        for groups in self._groups.values():
            docs = sum(not groups.of(as_query(doc)) for doc in self._docs)
            if (rows := int(groups.unknown.sum())) or docs:
                fate = "count as one group" if groups is self.same else "may share any; no doc is shown those rows"
                warnings.append(f"{groups.asked}: {rows:,} pool rows and {docs:,} docs have no value, and {fate}.")
        if self.embedder is None:
            return {"warnings": warnings}
        warnings += [f"for max_similarity, {warning}" for warning in self.embedder.warnings(self._pool.inputs)]
        return {"warnings": warnings, "similarity_revision": self.embedder.source.revision}

    def banned(self, queries: Sequence[Query]) -> Banned:
        own = [self._pool.rows_like([*query.never, *[query.question] * self._drops_twins]) for query in queries]
        if not self._groups and self.embedder is None:
            return own
        masks = self._too_similar(queries)
        for mask, query in zip(masks, queries, strict=True):
            if self.same:
                mask |= ~self.same.rows_of(query)
            if self.other:
                mask |= self.other.may_share([query])
        return list(map(OtherRows, masks, own))

    def _too_similar(self, queries: Sequence[Query]) -> Mask:
        """Queries x rows. Both are read as the same kind of text, since a paraphrase goes both ways."""
        masks = np.zeros((len(queries), len(self._pool)), np.bool_)
        if self.embedder:
            asked = self.embedder.encode(queries)[:, 0]
            for start, block in self._vectors.blocks():
                cosines = (asked @ block[:, 0].T).clamp(max=1)
                masks[:, start : start + len(block)] = (cosines > self._limit).cpu().numpy()
        return masks

    @functools.cached_property
    def _vectors(self) -> Any:
        return self.embedder and self.embedder.vectors(self._pool.inputs)
