"""`fixed=N`: shots that all docs share, so that a back end with a prefix cache pays for them once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from icl_selectors.core.pairs import parse_sampler
from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection
from icl_selectors.selection import notes, plugins
from icl_selectors.selection.options import Options
from icl_selectors.selection.protocols import Banned, Facts, Method
from icl_selectors.selection.query import Query
from icl_selectors.selection.ranking import Ranking, Stage


def chooser_for(options: Options, seed: int) -> Method:
    """The selector that `fixed_by=` names. It takes the main one's encoder unless it is given its own."""
    try:
        name, own = parse_sampler(options.fixed_by)
    except ValueError as error:
        raise SelectorError(f"fixed_by: {error}.") from None
    kind = plugins.load(name)
    if getattr(kind, "name", None) != "random" and not getattr(kind, "same_for_all", False):
        raise SelectorError(f"fixed_by={name} chooses for each doc. Use one that gives all docs one set, as kmeans.")
    shared = {"balance", "encoder", "prefix", "device", "dtype"} & kind.options_type.model_fields.keys()
    if "encoder" in own or getattr(options, "encoder", None) == "auto":
        shared -= {"encoder", "prefix"}
    inherited = {key: value for key, value in options.given().items() if key in shared}
    return kind(seed=seed, **inherited | own | {"twins": "keep"})


@dataclass
class FixedShots(Stage):
    before: Ranking
    count: int
    chooser: Method
    choosing: Ranking  # the chooser with its own stages

    def identity(self) -> list[object]:
        return [super().identity(), self.choosing.identity()]

    def check(self, k: int) -> None:
        if self.count > k:
            raise SelectorError(
                f"fixed={self.count} is more than the {k} shots in all. Raise --num_fewshot, or lower it."
            )
        super().check(k - self.count)

    def learn(self) -> Facts:
        facts = super().learn()
        self.choosing.check(self.count)
        found = notes.joined(self.choosing.learn(), self.chooser.facts)
        if self.chooser.uses_encoder:
            facts = facts | {"fixed_by": {"encoder": self.chooser.options.encoder, **notes.without_warnings(found)}}
        return notes.joined(facts, {"warnings": found["warnings"]} if "warnings" in found else {})

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        return self.before.lm_calls(queries, k - self.count) if k > self.count else 0

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        rows_like = self.chooser.pool.rows_like
        heads = [self._head({*skip, *rows_like([query.question])}) for query, skip in zip(queries, banned, strict=True)]
        selections = [Selection(head, [0.0] * len(head), len(head)) for head in heads]
        for wanted in sorted({k - len(head) for head in heads} - {0}):
            places = [place for place, head in enumerate(heads) if k - len(head) == wanted]
            taken = [{*banned[place], *self.rows, *heads[place]} for place in places]
            rest = self.before.rank([queries[place] for place in places], wanted, taken)
            for place, ranked in zip(places, rest, strict=True):
                head = selections[place]
                selections[place] = Selection(head.ids + ranked.ids, head.scores + ranked.scores, head.fixed)
        return selections

    @cached_property
    def rows(self) -> list[int]:
        return self._choose(set())

    def _head(self, barred: set[int]) -> list[int]:
        """A doc that has a copy among the fixed shots gets one more selected shot in its place.

        Balanced ones are chosen anew for it, since the label that was one short would be its answer.
        """
        if self.chooser.options.balance and not barred.isdisjoint(self.rows):
            return self._choose(barred)
        return [row for row in self.rows if row not in barred]

    def _choose(self, barred: set[int]) -> list[int]:
        (chosen,) = self.choosing.rank([Query("")], min(self.count, len(self.chooser.pool)), [barred])
        return chosen.ids
