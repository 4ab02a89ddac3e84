"""Step 3, from a doc and its exclusions to ranked rows: a method's own ranking, and the stages that wrap it."""

from collections.abc import Sequence
from typing import Protocol

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection
from icl_selectors.selection.protocols import Banned, Facts, Method
from icl_selectors.selection.query import Query


class Ranking(Protocol):
    def identity(self) -> list[object]:
        """All that the ranked rows depend on, but for the options and the code."""

    def check(self, k: int) -> None:
        """Refuse, or warn of, a number of shots that does not suit the options."""

    def learn(self) -> Facts: ...

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        """The most that `rank` makes."""

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]: ...


class ByMethod:
    """One fit of a method that has its pool."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def identity(self) -> list[object]:
        return self.method.identity()

    def check(self, k: int) -> None:
        """A method takes any number."""

    def learn(self) -> Facts:
        self.method._check_encoder()
        self.method._learn()
        return self.method.facts

    def lm_calls(self, queries: Sequence[Query], k: int) -> int:
        return self.method._calls_to_rank(queries, k)

    def rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """No method is trusted to leave the banned rows out."""
        name, rows = self.method.name, len(self.method.pool)
        rankings = list(self.method._rank(queries, min(k, rows), banned))
        if len(rankings) != len(queries) or not all(isinstance(ranked, Selection) for ranked in rankings):
            raise SelectorError(f"The selector {name!r} must give one Selection for each query.")
        plain = [Selection(list(map(int, ranked.ids)), list(map(float, ranked.scores))) for ranked in rankings]
        for ranked in plain:
            if len(set(ranked.ids)) < len(ranked.ids) or not all(0 <= row < rows for row in ranked.ids):
                raise SelectorError(f"The selector {name!r} gave ids that repeat or lie outside the pool.")
            if len(ranked.scores) < len(ranked.ids):
                raise SelectorError(f"The selector {name!r} must give a score for each id.")
        return [ranked.without(skip, k) for ranked, skip in zip(plain, banned, strict=True)]


class Stage:
    """Acts on what the ranking before it gives, and passes on whatever it has no part in."""

    before: Ranking

    def identity(self) -> list[object]:
        return self.before.identity()

    def check(self, k: int) -> None:
        self.before.check(k)

    def learn(self) -> Facts:
        return self.before.learn()
