"""Cross-fitting: where the pool is the evaluation split, a doc's shots come from a fit that never saw its answer."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from icl_selectors.examples import Selection, input_hash
from icl_selectors.selection.options import STAGE_OPTIONS
from icl_selectors.selection.query import Query, as_query

if TYPE_CHECKING:
    from icl_selectors.selection.stages import Banned
    from icl_selectors.selectors.base import BaseSelector

DEFAULT_FOLDS = 5
FEWEST_ROWS = 8  # that a trained selector can learn from


class Folds:
    def __init__(self, selector: "BaseSelector[Any]", blank: "BaseSelector[Any]", count: int) -> None:
        self._selector, self._count = selector, count
        docs: list[list[Query]] = [[] for _ in range(count)]
        for query in map(as_query, selector.context.withheld):
            docs[self._fold(query)].append(query)
        own = {name: value for name, value in blank.options.given().items() if name not in ("folds", *STAGE_OPTIONS)}
        self.fits = [
            blank.unfitted_copy()
            .configure(selector.seed, own)
            .attach(selector.pool, replace(selector.context, withheld=withheld, holds_docs=False))
            for withheld in docs
        ]

    @classmethod
    def if_needed(cls, selector: "BaseSelector[Any]", blank: "BaseSelector[Any]") -> Self | None:
        """Unasked only where that changes no published shots: with `pool=`, or where training could not start."""
        options, pool, holds_docs = selector.options, selector.pool, selector.context.holds_docs
        if not selector._learns_in_this_run or not pool.withheld or holds_docs is False:
            return None
        cannot_train = hasattr(options, "checkpoint") and len(selector.learnable_rows()) < FEWEST_ROWS
        unasked = holds_docs and len(pool.withheld) > len(pool) / 2 and (options.pool or cannot_train)
        return cls(selector, blank, options.folds or DEFAULT_FOLDS) if options.folds or unasked else None

    def learn(self) -> None:
        facts = [fit.learn().facts for fit in self.fits]
        warnings = [warning for fit in (self._selector, *self.fits) for warning in fit.facts.get("warnings", ())]
        self._selector.facts |= {
            "folds": self._count,
            "fits": [{name: value for name, value in own.items() if name != "warnings"} for own in facts],
            "warnings": list(dict.fromkeys(warnings)),
        }
        self._selector.facts["encoder_revision"] = facts[0].get("base_revision") or facts[0].get("encoder_revision")

    def rank(self, queries: list[Query], k: int, banned: "Banned") -> list[Selection]:
        places = defaultdict(list)
        for place, query in enumerate(queries):
            places[self._fold(query)].append(place)
        found: dict[int, Selection] = {}
        for fold, own in places.items():
            ranked = self.fits[fold]._rank([queries[place] for place in own], k, [banned[place] for place in own])
            found.update(zip(own, ranked, strict=True))
        return [found[place] for place in range(len(queries))]

    def _fold(self, query: Query) -> int:
        """By the question alone, so that copies share a fold, and no answer and no `--limit` plays a part."""
        questions = self._selector.pool.questions
        own = [questions[row] for row in self._selector.pool.copies_of([query.question, *query.never])]
        stem, choices = min((question.stem, question.choices) for question in own or [query.question])
        return input_hash(f"{self._selector.seed}|{stem}|{choices}") % self._count
