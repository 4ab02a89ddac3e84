"""From a pool and a method to each doc's ranked shots: the rows, the exclusions, the ranking and the cache."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

from more_itertools import chunked, unique_everseen

from icl_selectors import cache
from icl_selectors.cache.code import code_digest
from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import UnsuitableTaskError, log
from icl_selectors.examples import Example, Selection
from icl_selectors.selection import notes
from icl_selectors.selection.assembly import Assembly
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.exclusions import Exclusions
from icl_selectors.selection.folds import unseen_by
from icl_selectors.selection.groups import Groups
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Cost, Facts, Method
from icl_selectors.selection.query import Query
from icl_selectors.selection.rehearsal import rehearsal
from icl_selectors.selection.stored import Block, StoredSelections


class Pipeline:
    """A `ShotSource`. Tasks that share a pool share one of these."""

    cold_seconds = 0.0
    _said_of_docs: Sequence[str] = ()  # of the last task's, which the next one's record must not have

    def __init__(
        self, parts: Assembly, exclusions: Exclusions, settings: dict[str, Any] | None = None, *, learnt: bool = False
    ) -> None:
        """`settings` are what the method's constructor set. Without them, its shots are not cached."""
        self.parts, self.selector, self._settings, self._learnt = parts, parts.method, settings, learnt
        self._exclusions, self._ranking = exclusions, parts.ranking()
        self._taken_on: set[str] = set()  # the digests of blocks

    @classmethod
    def of(cls, method: Method, rows: Sequence[Example], context: FitContext) -> Self:
        """Checks the method against the pool, and loads no model."""
        settings = method._own_settings() if method.cached else None
        pool = Pool(rows, method.options.pool_size, method.seed)
        exclusions = Exclusions(pool, method.options, context)
        apart = exclusions.other if method._learns_in_this_run else None
        parts = Assembly.of(method, unseen_by(context.withheld, pool, apart), context, apart)
        pipeline = cls(parts, exclusions, settings)
        if exclusions.other and method.learns_from_outputs:
            _say_what_is_learnt(method, exclusions.other, len(parts.fits))
        notes.report_merged(context.task or method.name, pool)
        notes.warn_of_idle(method, pipeline._idle_options())
        return pipeline

    def only_fit(self) -> Method:
        if len(self.parts.fits) > 1:
            raise UnsuitableTaskError(
                f"This pool is the evaluation split, so {self.selector.name} learns in folds, and there is no one "
                "selector to save. Fit it on other rows, with pool=."
            )
        return self.selector

    def recorded_options(self) -> dict[str, Any]:
        fits = self.parts.fits
        return fits[0].resolved_options() | {"folds": len(fits) if len(fits) > 1 else None}

    def scorers(self) -> list[Scorer]:
        return list(unique_everseen(filter(None, (one._scorer_in_use() for one in self.parts.methods())), key=id))

    def check(self, k: int) -> None:
        self._stored  # noqa: B018  (its key names the models, so a missing one is refused here)
        self._ranking.check(k)

    def learn(self) -> Self:
        if not self._learnt:
            excluding = self._exclusions.learn()
            for warning in excluding["warnings"]:
                self.selector.warn(warning)
            found = self._ranking.learn()
            self.selector.facts |= notes.joined(self.selector.facts, excluding, found)
            self._learnt = True
        return self

    def select(self, queries: Sequence[Query], k: int) -> list[Selection]:
        if k:
            self._ranking.check(k)
        self.learn()
        try:
            with cache.transient():
                if self.parts.fits[0]._rehearses:
                    self._rehearse(chunked(queries, self._block_size), k)
                self._warn_of_lengths(queries, "queries")
                return [ranked for block in chunked(queries, self._block_size) for ranked in self.rank(block, k)]
        finally:
            for scorer in self.scorers():
                scorer.release()

    def select_docs(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[int, Selection]:
        """Only the blocks of the `wanted` docs are computed."""
        self.check(k)
        blocks, method = self._blocks(queries, wanted, k), self.selector
        if self._said_of_docs:
            method.facts["warnings"] = [one for one in method.facts["warnings"] if one not in self._said_of_docs]
        self._said_of_docs = self._warn_of_lengths([queries[position] for position in wanted], "docs")
        self.rehearse(queries, wanted, k)
        if lacking := self._stored.lacking(blocks):
            self._take_on(lacking, k)
            self._stored.fill(blocks, self._facts_of_fit, lambda block: self.rank(block, k))
        found, facts, self.cold_seconds = self._stored.read(blocks)
        for warning in facts["warnings"]:  # a warm run repeats them
            method.warn(warning)
        if not self._learnt:
            method.facts |= notes.without_warnings(facts)
        return {position: found[position] for position in wanted}

    def rehearse(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> int:
        """Has an engine score all that `select_docs` will ask it. Tells for how many docs."""
        if not self.parts.fits[0]._rehearses:
            return 0
        if blocks := self._take_on(self._stored.lacking(self._blocks(queries, wanted, k)), k):
            self._stored.fit(self._facts_of_fit)
            self._rehearse((block.queries for block in blocks), k)
        return sum(len(block.queries) for block in blocks)

    def uncached_cost(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[str, Cost]:
        if not (blocks := self._stored.lacking(self._blocks(queries, wanted, k))):
            return {}
        todo, options = [query for block in blocks for query in block.queries], self.selector.options
        rows = len(todo) * (self._encoders + bool(options.rerank) * max(k, options.rerank_shortlist))
        key = cache.digest(self._ranking.identity(), [block.digest for block in blocks])
        return {key: Cost(rows, self._ranking.lm_calls(todo, k))} | ({} if self._stored.has_fit else self.cost_of_fit())

    def cost_of_fit(self) -> dict[str, Cost]:
        """Without training or an LM, a fit only encodes the pool, and that is the same for any seed."""
        method, calls = self.selector, sum(method._calls_to_learn() for method in self.parts.methods())
        of_pool = [method.name, method.options.given(), method.pool.digest]
        key = cache.digest(self._ranking.identity() if method._trains or calls else of_pool)
        return {key: Cost(self._encoders * len(method.pool), calls)}

    @property
    def _encoders(self) -> int:
        return any(method.uses_encoder for method in self.parts.methods()) + bool(self._exclusions.embedder)

    def rank(self, block: Sequence[Query], k: int) -> list[Selection]:
        """One block, by a pipeline that has learnt."""
        if k == 0:
            return [Selection([], []) for _ in block]
        pool = self.selector.pool
        ranked = self._ranking.rank(list(block), min(k, len(pool)), self._exclusions.banned(block))
        return [Selection([pool.ids[row] for row in one.ids], one.scores, one.fixed) for one in ranked]

    def _rehearse(self, blocks: Iterable[Sequence[Query]], k: int) -> None:
        with rehearsal():
            for block in blocks:
                self.rank(block, k)

    def _take_on(self, blocks: list[Block], k: int) -> list[Block]:
        """Says what those will cost that were not taken on before, and gives them."""
        new, method = [block for block in blocks if block.digest not in self._taken_on], self.selector
        self._taken_on.update(block.digest for block in new)
        todo = [query for block in new for query in block.queries]
        if todo and (calls := self._ranking.lm_calls(todo, k)):
            log.info(
                f"{method.context.task}: {method.name} needs up to {calls:,} LM calls for {len(todo):,} docs. "
                "It is safe to stop and resume."
            )
        return new

    @property
    def _block_size(self) -> int:
        return self.parts.fits[0].block_size * len(self.parts.fits)

    def _blocks(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> list[Block]:
        size = self._block_size
        blocks = {start: queries[start : start + size] for start in sorted({one // size * size for one in wanted})}
        identity_of = self._exclusions.identity_of
        return [Block(start, own, cache.digest(k, list(map(identity_of, own)))) for start, own in blocks.items()]

    @cached_property
    def _stored(self) -> StoredSelections:
        """Selections are tied to the code that made them, so that no release or edit gets another's."""
        method, prompts = self.selector, self.selector.context.prompts
        identity = [self._exclusions.identity(), self._ranking.identity(), prompts and prompts.identity]
        if self._settings is None:
            return StoredSelections(None)
        try:
            code = code_digest([type(self), [type(one) for one in self.parts.methods()], self._settings])
        except (TypeError, ValueError, RecursionError) as error:
            log.warning(f"The shots of {method.name} are not cached, since an edit to it could go unnoticed ({error}).")
            return StoredSelections(None)
        return StoredSelections(cache.digest(code, identity))

    def _warn_of_lengths(self, queries: Sequence[Query], what: str) -> list[str]:
        """A fit, which other queries may share, warns only of its pool rows."""
        found = self.parts.fits[0]._length_warnings(queries, what)
        if reranker := self.parts.reranker:
            found += reranker.length_warnings(queries, what)
        for warning in found:
            self.selector.warn(warning)
        return found

    def _facts_of_fit(self) -> Facts:
        """Without the warnings about this run's options: another run may share the fit."""
        earlier = len(self.selector.facts.get("warnings", ()))
        facts = json.loads(json.dumps(self.learn().selector.facts, default=str))
        return facts | {"warnings": facts.get("warnings", [])[earlier:]}

    def _idle_options(self) -> dict[str, str]:
        """Those that can have no effect on this pool, each with the reason."""
        method, options, reasons = self.selector, self.selector.options, {}
        for name in options.given():
            if (needed := options.traits(name).needs) and not getattr(options, needed[0]):
                reasons[name] = needed[1]
        if options.pool_size and options.pool_size > len(method.pool) and not options.rationales:
            reasons["pool_size"] = f"the pool has only {len(method.pool):,} distinct rows"
        docs = method.context.withheld
        if options.twins == "keep" and docs and all(getattr(doc, "never", ()) for doc in docs):
            reasons["twins"] = "the pool holds the evaluation docs, so no copy of a doc is ever shown"
        if len(self.parts.fits) == 1:
            learns = method._learns_in_this_run
            reasons["folds"] = (
                "the pool is not the evaluation split" if learns else f"{method.name} learns nothing here"
            )
        return reasons | self.parts.fits[0]._idle_options()


def _say_what_is_learnt(method: Method, groups: Groups, folds: int) -> None:
    """`other=` keeps rows from a doc's prompt. A method that learns could still carry over what they hold."""
    context, rows = method.context, f"rows that share a doc's {groups.field}"
    if not method._learns_in_this_run or context.lessons or not context.withheld:
        method.warn(f"{groups.asked} keeps {rows} out of its prompt, but {method.name} may have learnt from them.")
    elif folds > 1:
        log.info(f"{context.task}: {method.name} learns in {folds} folds, so that no fit learns from {rows}.")
    elif hidden := len(method.pool.withheld):
        log.info(f"{context.task}: {method.name} does not learn from {hidden:,} {rows} or question.")
