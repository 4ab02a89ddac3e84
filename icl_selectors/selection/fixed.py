"""`fixed=N`: shots that all docs share, so that a back end with a prefix cache pays for them once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from icl_selectors.core.pairs import parse_sampler
from icl_selectors.encoding.banned import OtherRows, also, mask_key, split
from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection
from icl_selectors.selection import notes, plugins
from icl_selectors.selection.options import Options
from icl_selectors.selection.protocols import Banned, Facts, Method
from icl_selectors.selection.query import Query
from icl_selectors.selection.ranking import Ranking, Stage


def chooser_for(options: Options, seed: int, *, steady: bool = False) -> Method:
    """The selector that `fixed_by=` names. It takes the main one's encoder unless it is given its own.

    A `steady` one is not moved by a row that it does not choose, whether that row is banned or has another label.
    """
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
    drawn = {"draw": "stream"} if steady and kind.name == "random" else {}
    return kind(seed=seed, **inherited | own | {"twins": "keep"} | drawn)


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
        chosen: dict[bytes, list[int]] = {}
        heads, taken = zip(*(self._head(*doc, chosen) for doc in zip(queries, banned, strict=True)), strict=True)
        selections = [Selection(head, [0.0] * len(head), len(head)) for head in heads]
        for wanted in sorted({k - len(head) for head in heads} - {0}):
            places = [place for place, head in enumerate(heads) if k - len(head) == wanted]
            rest = self.before.rank([queries[place] for place in places], wanted, [taken[place] for place in places])
            for place, ranked in zip(places, rest, strict=True):
                head = selections[place]
                selections[place] = Selection(head.ids + ranked.ids, head.scores + ranked.scores, head.fixed)
        return selections

    @cached_property
    def rows(self) -> list[int]:
        return self._choose(set())

    def _head(
        self, query: Query, banned: Collection[int], chosen: dict[bytes, list[int]]
    ) -> tuple[list[int], Collection[int]]:
        """A doc's fixed shots, and what its selected ones must leave out. `chosen` holds the set under each mask.

        A doc that has a copy among the fixed shots gets one more selected shot in its place. Balanced ones are chosen
        anew for it, since the label that was one short would be its answer.
        """
        rows, (mask, _) = self.rows, split(banned)
        if mask is not None and mask[rows].any():
            if (key := mask_key(mask)) not in chosen:
                chosen[key] = self._choose(OtherRows(mask, ()))
            rows = chosen[key]
        barred = also(banned, self.chooser.pool.rows_like([query.question]))
        head = [row for row in rows if row not in barred]
        if self.chooser.options.balance and len(head) < len(rows):
            head = self._choose(barred)
        # Where the doc is in the pool, its label had a say in the shared set, which must then ban nothing.
        return head, also(banned, [*head, *(row for row in rows if row in barred or not query.never)])

    def _choose(self, barred: Collection[int]) -> list[int]:
        (chosen,) = self.choosing.rank([Query("")], min(self.count, len(self.chooser.pool)), [barred])
        return chosen.ids
