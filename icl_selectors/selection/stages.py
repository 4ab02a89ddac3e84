"""From a method's own ranking to a doc's shots: cross-fitting, then reranking, then balance, then the fixed shots."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection
from icl_selectors.selection import common_options
from icl_selectors.selection.balance import Balance
from icl_selectors.selection.fixed import FixedShots
from icl_selectors.selection.folds import Folds
from icl_selectors.selection.options import STAGE_OPTIONS
from icl_selectors.selection.query import Query
from icl_selectors.selection.rerank import Rerank

if TYPE_CHECKING:
    from icl_selectors.selectors.base import BaseSelector

Banned = Sequence[Collection[int]]  # for each query, the rows that it must not be given
Rank = Callable[[list[Query], int, Banned], list[Selection]]


class Stages:
    """`blank` is the selector as it was before it had a pool."""

    def __init__(self, selector: "BaseSelector[Any]", blank: "BaseSelector[Any]") -> None:
        self._selector, options = selector, selector.options
        ours = ("options", "facts", "pool", "context", "stages", "_encoder", "_scorer")
        self.constructed_with = {name: value for name, value in vars(blank).items() if name not in ours}
        self._folds = Folds.if_needed(selector, blank)
        self.fits = self._folds.fits if self._folds else [selector]
        self._balance = Balance(selector) if options.balance else None
        self._rerank = Rerank(selector) if options.rerank else None
        self._fixed = None
        if options.fixed:
            self._fixed = FixedShots(selector, common_options.fixing_selector(options, selector.seed))

    def identity(self) -> list[object]:
        models = [stage and stage.identity() for stage in (self._rerank, self._fixed)]
        return [[fit.identity() for fit in self.fits], self.resolved_options(), *models]

    def resolved_options(self) -> dict[str, Any]:
        given = self._selector.options
        shaping = {name: getattr(given, name) for name in STAGE_OPTIONS}
        return shaping | {"folds": len(self.fits) if self._folds else None}

    def learn(self) -> None:
        for stage in (self._folds, self._rerank, self._fixed):
            if stage:
                stage.learn()

    def check(self, k: int) -> None:
        """Refuse, or warn of, a number of shots that does not suit the options."""
        if (fixed := self._selector.options.fixed) > k:
            raise SelectorError(f"fixed={fixed} is more than the {k} shots in all. Raise --num_fewshot, or lower it.")
        if self._balance:
            self._balance.warn_if_unequal(k - fixed)
        if self._rerank:
            self._rerank.warn_if_short(k - fixed)

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        self.check(k)
        rank: Rank = self._by_method
        for stage in (self._rerank, self._balance, self._fixed):
            if stage:
                rank = functools.partial(stage.rank, rank)
        return rank(queries, min(k, len(self._selector.pool)), banned)

    def _by_method(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """No method is trusted to leave the banned rows out."""
        name, rows = self._selector.name, len(self._selector.pool)
        rankings = list(
            self._folds.rank(queries, k, banned) if self._folds else self._selector._rank(queries, k, banned)
        )
        if len(rankings) != len(queries) or not all(isinstance(ranked, Selection) for ranked in rankings):
            raise SelectorError(f"The selector {name!r} must give one Selection for each query.")
        plain = [Selection(list(map(int, ranked.ids)), list(map(float, ranked.scores))) for ranked in rankings]
        for ranked in plain:
            if len(set(ranked.ids)) < len(ranked.ids) or not all(0 <= row < rows for row in ranked.ids):
                raise SelectorError(f"The selector {name!r} gave ids that repeat or lie outside the pool.")
            if len(ranked.scores) < len(ranked.ids):
                raise SelectorError(f"The selector {name!r} must give a score for each id.")
        return [ranked.without(skip, k) for ranked, skip in zip(plain, banned, strict=True)]
