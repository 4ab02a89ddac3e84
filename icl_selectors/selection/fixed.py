"""`fixed=N`: shots that all docs share, so that a back end with a prefix cache pays for them once."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query

if TYPE_CHECKING:
    from icl_selectors.selection.stages import Banned, Rank
    from icl_selectors.selectors.base import BaseSelector


class FixedShots:
    def __init__(self, selector: "BaseSelector[Any]", chooser: "BaseSelector[Any]") -> None:
        self._selector, self._pool, self._count = selector, selector.pool, selector.options.fixed
        self._chooser = chooser.attach(selector.pool, replace(selector.context, holds_docs=False))
        self._rows: list[int] = []

    def identity(self) -> list[object]:
        return self._chooser.stages.identity()

    def learn(self) -> None:
        self._rows = self._choose(set())
        facts, found = self._selector.facts, dict(self._chooser.facts)
        if warnings := found.pop("warnings", ()):
            facts["warnings"] = list(dict.fromkeys([*facts.get("warnings", ()), *warnings]))
        if self._chooser.uses_encoder:
            facts["fixed_by"] = {"encoder": self._chooser.options.encoder, **found}

    def rank(self, rank: "Rank", queries: list[Query], k: int, banned: "Banned") -> list[Selection]:
        barred = [{*skip, *self._pool.rows_like([query.question])} for query, skip in zip(queries, banned, strict=True)]
        heads = list(map(self._head, barred))
        selections = [Selection(head, [0.0] * len(head), len(head)) for head in heads]
        for wanted in sorted({k - len(head) for head in heads} - {0}):
            places = [place for place, head in enumerate(heads) if k - len(head) == wanted]
            taken = [{*banned[place], *self._rows, *heads[place]} for place in places]
            rest = rank([queries[place] for place in places], wanted, taken)
            for place, ranked in zip(places, rest, strict=True):
                head = selections[place]
                selections[place] = Selection(head.ids + ranked.ids, head.scores + ranked.scores, head.fixed)
        return selections

    def _head(self, barred: set[int]) -> list[int]:
        """A doc that has a copy among the fixed shots gets one more selected shot in its place.

        Balanced ones are chosen anew for it, since the label that was one short would be its answer.
        """
        if self._chooser.options.balance and not barred.isdisjoint(self._rows):
            return self._choose(barred)
        return [row for row in self._rows if row not in barred]

    def _choose(self, barred: set[int]) -> list[int]:
        (chosen,) = self._chooser.learn().stages.rank([Query("")], self._count, [barred])
        return chosen.ids
