"""The base class of a method: its options, `_learn` and `_rank`. The pipeline does the rest."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from icl_selectors.examples import Example, Selection, input_hash
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.options import Options
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.protocols import Banned
from icl_selectors.selection.query import Query
from icl_selectors.selectors.front import Selector
from icl_selectors.selectors.models import Models, options_type_of

__all__ = ["QUERY_BLOCK", "Banned", "BaseSelector", "Selector"]

QUERY_BLOCK = 128

OptionsT = TypeVar("OptionsT", bound=Options)


class BaseSelector(Models, Generic[OptionsT]):
    """A method adds `_rank`, and gets the common options, the cache and the guards against leaks."""

    learns_from_outputs: ClassVar[bool] = True  # if not, `folds=` has nothing to do
    learns_across_tasks: ClassVar[bool] = False  # one fit serves all the tasks of a run, through `context.lessons`
    same_for_all: ClassVar[bool] = False  # it gives every query one set, so it can serve as `fixed_by=`
    cached: ClassVar[bool] = True  # a run stores its selections
    options: OptionsT

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.name = vars(cls).get("name", cls.__name__)
        cls.options_type = options_type_of(cls)

    def _resolve(self) -> None:
        """Look up what the options name, and refuse a pool that will not do. Loads no model."""

    def _learn(self) -> None:
        """Index, encode or train on `self.pool`."""

    @abc.abstractmethod
    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """For one block of queries, the best `k` rows of `self.pool` that are not banned."""

    def _idle_options(self) -> dict[str, str]:
        """The method's own options that can have no effect in this run, each with the reason."""
        return {}

    def _calls_to_learn(self) -> int:
        """The most LM calls that `_learn` makes."""
        return 0

    def _calls_to_rank(self, queries: Sequence[Query], k: int) -> int:
        """The most LM calls that `_rank` makes."""
        return 0

    @property
    def _rehearses(self) -> bool:
        """Whether `_rank` postpones its LM calls in a rehearsal, so that an engine can take them all together."""
        return False

    @property
    def block_size(self) -> int:
        """Queries are ranked and cached this many at a time."""
        return QUERY_BLOCK

    @property
    def _learns_in_this_run(self) -> bool:
        return self.learns_from_outputs

    def resolved_options(self) -> dict[str, Any]:
        """Every option, with what `auto` came to."""
        return self.options.model_dump() | self._resolved_hardware()

    def identity(self) -> list[object]:
        """With the code and the queries, all that the selections depend on. Add to it any file that a method reads."""
        options = {name: value for name, value in self.resolved_options().items() if self.options.traits(name).in_key}
        learnt_from = sorted(self.pool.withheld) if self.learns_from_outputs else None
        return [self.name, self.seed, options, self.pool.digest, learnt_from, self._models_identity()]

    def learnable_rows(self) -> list[int]:
        """The rows whose outputs may be learnt from: none that is, or is a twin of, an evaluation doc."""
        return [row for row, example in enumerate(self.pool.examples) if example.output]

    def generator(self, query: str) -> np.random.Generator:
        """Randomness that depends on the seed and this query alone."""
        return np.random.default_rng([self.seed, input_hash(query)])

    def _shot_source(self, rows: Sequence[Example], context: FitContext) -> Pipeline:
        return Pipeline.of(self, rows, context)
