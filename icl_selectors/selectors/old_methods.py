"""The steps of `fit` and `select` that release 0.2.0 let a program call. No run calls them."""

from collections.abc import Mapping, Sequence
from typing import Any

from icl_selectors.examples import Example, Selection
from icl_selectors.selection import notes
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.query import Query


class OldMethods:
    """A part of `Front`."""

    def configure(self: Any, seed: int, options: Mapping[str, object]) -> Any:
        self._set_options(seed, options)
        self._Front__source = None
        return self

    def unfitted_copy(self: Any) -> Any:
        return self._unfitted_copy(self.seed, self.options.given())

    def attach(self: Any, pool: Sequence[Example], context: FitContext | None = None) -> Any:
        self._Front__source = self._shot_source(pool, context or FitContext())
        return self

    def learn(self: Any) -> Any:
        self._fitted_source().learn()
        return self

    def select_block(self: Any, queries: Sequence[Query], k: int) -> list[Selection]:
        return self.select(queries, k)

    def blocks(self: Any, queries: int) -> list[slice]:
        size = getattr(self._fitted_source(), "_block_size", 1)
        return [slice(start, start + size) for start in range(0, queries, size)]

    def recorded_options(self: Any) -> dict[str, Any]:
        return self._fitted_source().recorded_options()

    def warn_of_idle(self: Any, reasons: Mapping[str, str]) -> None:
        notes.warn_of_idle(self, reasons)

    def release(self: Any) -> None:
        """A method may call this from `_learn`, before there is a source."""
        source = self._Front__source
        for scorer in source.scorers() if source else filter(None, [self._scorer_in_use()]):
            scorer.release()

    release_scorer = release
