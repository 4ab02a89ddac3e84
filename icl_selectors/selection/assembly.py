"""Builds a selector's ranking from its options. Only here does one option know of another."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from icl_selectors.selection.balance import Balance
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.exclusions import narrowing
from icl_selectors.selection.fixed import FixedShots, chooser_for
from icl_selectors.selection.folds import Folding, Folds, folds_needed
from icl_selectors.selection.groups import Groups
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Method
from icl_selectors.selection.ranking import ByMethod, Ranking
from icl_selectors.selection.rerank import Rerank

if TYPE_CHECKING:
    from icl_selectors.encoding.cross_encoder import CrossEncoder


@dataclass
class Assembly:
    """The models behind a ranking."""

    method: Method
    fits: list[Method]  # the method itself, or a copy for each fold
    reranker: "CrossEncoder | None"
    chooser: "Assembly | None"  # of the fixed shots
    apart: Groups | None = None  # no doc's fit learns from its own group

    @classmethod
    def of(cls, method: Method, pool: Pool, context: FitContext, apart: Groups | None = None) -> Self:
        """Gives the method its pool, and checks both. It loads no model."""
        options = method.options
        method._take_pool(pool, context)
        folds = folds_needed(method, options.folds, bool(options.pool), apart)
        fits = Folding(folds, pool, method.seed, apart).fits(method) if folds else [method]
        for fit in fits:
            fit._resolve()
        reranker = chooser = None
        if options.rerank:
            from icl_selectors.encoding.cross_encoder import CrossEncoder

            reranker = CrossEncoder(options.rerank, getattr(options, "device", "auto"))
        if options.fixed:
            holds_a_doc = any(getattr(doc, "never", ()) for doc in context.withheld)
            steady = bool(narrowing(options)) or (options.balance and holds_a_doc)
            chooser = cls.of(chooser_for(options, method.seed, steady=steady), pool, replace(context, holds_docs=False))
        return cls(method, fits, reranker, chooser, apart)

    def methods(self) -> list[Method]:
        """All that learn and rank."""
        return self.fits + (self.chooser.methods() if self.chooser else [])

    def ranking(self) -> Ranking:
        """Cross-fitting, then reranking, then balance, then the fixed shots."""
        method, options, pool = self.method, self.method.options, self.method.pool
        ranking: Ranking = ByMethod(method)
        if len(self.fits) > 1:
            ranking = Folds(Folding(len(self.fits), pool, method.seed, self.apart), self.fits)
        if self.reranker:
            calls = len(pool.labels or ()) if options.balance else 1
            ranking = Rerank(ranking, self.reranker, pool.inputs, options.rerank_shortlist, calls, method.warn)
        if options.balance:
            spare = len(pool) if narrowing(options) else options.fixed
            ranking = Balance(ranking, pool, method.seed, spare, method.warn)
        if self.chooser:
            ranking = FixedShots(ranking, options.fixed, self.chooser.method, self.chooser.ranking())
        return ranking
