"""What `make_selector` gives: checked options, and `fit` and `select` as a thin front to a source of shots."""

import abc
import copy
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, runtime_checkable

from icl_selectors.core.garbage import rare_full_collections
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import Example, Selection
from icl_selectors.selection import notes, old_pickles
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.fixed import chooser_for
from icl_selectors.selection.options import Options, Traits
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.protocols import ShotSource
from icl_selectors.selection.typed import check_shots, typed_queries
from icl_selectors.selectors.old_methods import OldMethods

SourceT = TypeVar("SourceT", bound=ShotSource)


@runtime_checkable
class Selector(Protocol):
    """The least that a selector needs. It is constructed as `cls(seed=..., **options)`."""

    def fit(self, pool: Sequence[Example]) -> Self: ...

    def select(self, queries: Sequence[str], k: int) -> list[Selection]: ...


class Front(OldMethods, abc.ABC, Generic[SourceT]):
    name: str
    options_type: ClassVar[type[Options]] = Options
    options: Any
    pool: Pool
    """The distinct rows, as `pool.inputs` and `pool.examples`."""
    context: FitContext
    __source: Any = None

    def __init__(self, *, seed: int = 0, **options: object) -> None:
        self._set_options(seed, options)

    def fit(self, pool: Sequence[Example], context: FitContext | None = None) -> Self:
        """Learn the pool. A fitted selector can be pickled, if its own attributes can."""
        self.__source = None
        with rare_full_collections():
            self.__source = self._shot_source(pool, context or FitContext()).learn()
        notes.idle_by_traits(self, _idle_without_a_task)
        return self

    def select(
        self, queries: Sequence[str | Example], k: int, *, never: Sequence[Collection[str]] | None = None
    ) -> list[Selection]:
        """Up to `k` shots for each query, best first. `never` lists, for each, inputs that it must not be shown."""
        source, asked = self._fitted_source(), typed_queries(queries, never)
        check_shots(k)
        with rare_full_collections():
            return source.select(asked, k)

    def warn(self, message: str) -> None:
        """Log a warning. It goes into the record too, so that a run from the cache repeats it."""
        if message not in (said := self.facts.setdefault("warnings", [])):
            said.append(message)
            log.warning(f"{self.context.task or self.name}: {message}")

    @abc.abstractmethod
    def _shot_source(self, rows: Sequence[Example], context: FitContext) -> SourceT:
        """Checked against the pool, but yet to learn."""

    def _fitted_source(self) -> SourceT:
        if self.__source is None:
            raise self._not_fitted()
        return self.__source

    def _not_fitted(self) -> SelectorError:
        return SelectorError(f"Call fit(pool) on the {self.name} selector first.")

    def _set_options(self, seed: int, options: Mapping[str, object]) -> None:
        if not isinstance(seed, Integral):
            raise SelectorError(f"The seed must be a whole number, not {seed!r}.")
        self.seed: int = int(seed) % 2**63
        self.options = self.options_type.parse(self.name, options)
        if "fixed_by" in options:  # refused now, before any task is loaded
            chooser_for(self.options, 0)
        self.facts: dict[str, Any] = {}  # what fitting found out, for the run's record
        self._pickle_format = old_pickles.FORMAT

    def _take_pool(self, pool: Pool, context: FitContext) -> None:
        self.pool, self.context, self.facts = pool, context, {}

    def _own_settings(self) -> dict[str, Any]:
        """What a subclass has set. It shares no list or other container with this selector."""
        ours = ("options", "facts", "pool", "context", "_Front__source", "_encoder", "_scorer")
        own = {name: one for name, one in vars(self).items() if name not in ours}
        return {name: copy.copy(one) if type(one) in (list, dict, set) else one for name, one in own.items()}

    def _unfitted_copy(self, seed: int, options: Mapping[str, object]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._own_settings())
        twin._set_options(seed, options)
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("_pickle_format", 1)) > old_pickles.FORMAT:
            raise SelectorError(f"This pickled selector has format {version}. Upgrade icl-selectors to open it.")
        vars(self).update(state, _pickle_format=old_pickles.FORMAT)
        if version == 1:
            self.__source = old_pickles.upgraded(self)


def _idle_without_a_task(traits: Traits) -> str | None:
    if traits.step == "showing":
        return "select() gives a ranking, and writes no prompt"
    return "fit() is given its pool, and reads no task" if traits.of_tasks else None
