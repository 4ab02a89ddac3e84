"""Gives a class that has only `fit` and `select` the common options and the guards against leaks."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self

from icl_selectors.errors import unknown
from icl_selectors.examples import Selection
from icl_selectors.selection.options import Options
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned, BaseSelector


class ProtocolAdapter(BaseSelector[Options]):
    """`wrapped` is a class or an instance."""

    cached = False  # the key could not stand for all that it depends on

    def __init__(self, name: str, wrapped: Any, seed: int, options: Mapping[str, object]) -> None:
        self.name = name
        parameters = inspect.signature(wrapped).parameters if isinstance(wrapped, type) else {}
        # A class keeps an argument of its own whose name became a common option later.
        common = [key for key in Options.model_fields if key not in parameters or Options.traits(key).since == 1]
        self._own = {key: value for key, value in options.items() if key not in common}
        super().__init__(seed=seed, **{key: value for key, value in options.items() if key in common})
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        for key in () if takes_any else self._own.keys() - parameters.keys():
            raise unknown(f"{name} option", key, {*parameters, *Options.model_fields} - {"seed"})
        seeded = {"seed": seed} if takes_any or "seed" in parameters else {}
        self.wrapped = wrapped(**seeded, **self._own) if isinstance(wrapped, type) else copy.deepcopy(wrapped)

    def _unfitted_copy(self, seed: int, options: Mapping[str, object]) -> Self:
        twin = super()._unfitted_copy(seed, options)
        twin.wrapped = copy.deepcopy(self.wrapped)  # a copy, as for a fold, must not share what it learns
        return twin

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | self._own

    def _learn(self) -> None:
        self.wrapped.fit(self.pool.examples)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return self.wrapped.select(queries, k=min(len(self.pool), k + max(map(len, banned))))
