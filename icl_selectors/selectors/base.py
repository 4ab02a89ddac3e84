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
from icl_selectors.selection.typed import MAX_SHOTS, check_shots
from icl_selectors.selectors.front import Selector
from icl_selectors.selectors.models import Models, options_type_of

__all__ = ["MAX_SHOTS", "QUERY_BLOCK", "Banned", "BaseSelector", "Selector", "check_shots"]

QUERY_BLOCK = 128

OptionsT = TypeVar("OptionsT", bound=Options)


class BaseSelector(Models, Generic[OptionsT]):
    """A method adds `_rank`, and gets the common options, the cache and the guards against leaks.

    Subclass `BaseSelector[MyOptions]` to have options of your own.
    """

    learns_from_outputs: ClassVar[bool] = True
    """Set it to False if the method never reads an output. `folds=` then fits it only once."""
    learns_across_tasks: ClassVar[bool] = False  # one fit serves all the tasks of a run, through `context.lessons`
    same_for_all: ClassVar[bool] = False
    """Set it if all queries get one set. The selector can then serve as `fixed_by=`."""
    cached: ClassVar[bool] = True
    """Whether a run stores its selections."""
    options: OptionsT

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.name = vars(cls).get("name", cls.__name__)
        cls.options_type = options_type_of(cls)

    def _resolve(self) -> None:
        """Quick checks before any work, with no model loaded. Raise `SelectorError` for a pool that will not do."""

    def _learn(self) -> None:
        """Index, encode or train on `self.pool`. It is skipped when the cache has all the shots."""

    @abc.abstractmethod
    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """For each query, the best `k` rows and their scores, best first. Rows are positions in `self.pool`.

        `banned[i]` holds the rows that query `i` must not get. Any that you return are removed.
        """

    def _idle_options(self) -> dict[str, str]:
        """The method's own options that can have no effect in this run, each with the reason, for a warning."""
        return {}

    def _calls_to_learn(self) -> int:
        """The most LM calls that `_learn` makes. A run announces them, and `--dry_run` counts them."""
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
        """Queries are ranked and cached this many at a time, 128 by default."""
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
