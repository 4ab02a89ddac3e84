"""Cross-fitting: where the pool is the evaluation split, a doc's shots come from a fit that never saw its answer."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from icl_selectors.examples import Selection, input_hash
from icl_selectors.selection import notes
from icl_selectors.selection.groups import Groups
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import Banned, Facts, Method
from icl_selectors.selection.query import Query, as_query
from icl_selectors.selection.ranking import ByMethod

DEFAULT_FOLDS = 5
FEWEST_ROWS = 8  # that a trained selector can learn from


def folds_needed(method: Method, asked: int | None, named_pool: bool, apart: Groups | None) -> int | None:
    """Unasked only where that changes no published shots: with `pool=` or `other=`, or where training cannot start."""
    pool, context = method.pool, method.context
    holds_docs = True if apart and not context.lessons else context.holds_docs
    if not method._learns_in_this_run or not pool.withheld or holds_docs is False:
        return None
    cannot_train = method._trains and sum(bool(example.output) for example in pool.examples) < FEWEST_ROWS
    unasked = holds_docs and len(pool.withheld) > len(pool) / 2 and (named_pool or apart or cannot_train)
    count = asked or (DEFAULT_FOLDS if unasked else None)
    return count and (max(2, min(count, len(apart.names) - 1)) if apart else count)


def unseen_by(docs: Collection[str], pool: Pool, apart: Groups | None) -> Pool:
    """The pool without the outputs of the docs' copies, and of the rows that share a group with one of them."""
    shared = np.flatnonzero(apart.may_share(map(as_query, docs))).tolist() if apart and docs else ()
    return pool.withholding(docs, shared)


@dataclass
class Folding:
    """Which fold a doc is in. The docs of a group that is kept `apart` share one."""

    count: int
    pool: Pool
    seed: int
    apart: Groups | None

    def of(self, query: Query) -> int:
        """By the question alone, so that copies share a fold, and no answer and no `--limit` plays a part."""
        if self.apart:  # in turn, so that a few groups still fill every fold
            return self.apart.names.get(self.apart.of(query), 0) % self.count
        own = [self.pool.questions[row] for row in self.pool.copies_of([query.question, *query.never])]
        stem, choices = min((question.stem, question.choices) for question in own or [query.question])
        return input_hash(f"{self.seed}|{stem}|{choices}") % self.count

    def fits(self, whole: Method) -> list[Method]:
        """For each fold a copy of the method, with a pool that hides the answers of that fold's docs."""
        docs: list[list[Query]] = [[] for _ in range(self.count)]
        for query in map(as_query, whole.context.withheld):
            docs[self.of(query)].append(query)
        fits = [whole._unfitted_copy(whole.seed, whole.options.given()) for _ in docs]
        for fit, withheld in zip(fits, docs, strict=True):
            fit._take_pool(
                unseen_by(withheld, self.pool, self.apart), replace(whole.context, withheld=withheld, holds_docs=False)
            )
        return fits


class Folds:
    def __init__(self, folding: Folding, fits: Sequence[Method]) -> None:
        self._folding, self._fits = folding, list(map(ByMethod, fits))

    def identity(self) -> list[object]:
        return [fit.identity() for fit in self._fits]

    def check(self, k: int) -> None:
        """A method takes any number."""

    def learn(self) -> Facts:
        facts = [fit.learn() for fit in self._fits]
        return {
            "folds": len(facts),
            "fits": list(map(notes.without_warnings, facts)),
            "warnings": notes.joined(*facts).get("warnings", []),
            "encoder_revision": facts[0].get("base_revision") or facts[0].get("encoder_revision"),
        }

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        return self._fits[0].lm_calls(queries, k)

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        places = defaultdict(list)
        for place, query in enumerate(queries):
            places[self._folding.of(query)].append(place)
        found: dict[int, Selection] = {}
        for fold, own in places.items():
            ranked = self._fits[fold].rank([queries[place] for place in own], k, [banned[place] for place in own])
            found.update(zip(own, ranked, strict=True))
        return [found[place] for place in range(len(queries))]
