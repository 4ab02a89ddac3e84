"""The selector protocol, and the base class that keeps its promises for every method."""

import abc
import copy
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np

from icl_selectors import cache
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import Example, Selection, input_hash
from icl_selectors.selection import common_options
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool, checked_text
from icl_selectors.selection.query import Query, as_query
from icl_selectors.selection.stages import Banned, Stages
from icl_selectors.selectors.models import Models, options_type_of

MAX_SHOTS = 10_000
QUERY_BLOCK = 128

OptionsT = TypeVar("OptionsT", bound=Options)


@runtime_checkable
class Selector(Protocol):
    """The least that a selector needs. It is constructed as `cls(seed=..., **options)`."""

    def fit(self, pool: Sequence[Example]) -> Self: ...

    def select(self, queries: Sequence[str], k: int) -> list[Selection]: ...


class BaseSelector(Models, abc.ABC, Generic[OptionsT]):
    """Checks options and input, guards against leaks, and applies the common options. A method adds `_rank`."""

    name: str
    options_type: ClassVar[type[Options]] = Options
    learns_from_outputs: ClassVar[bool] = True  # if not, `folds=` has nothing to do
    same_for_all: ClassVar[bool] = False  # it gives every query one set, so it can serve as `fixed_by=`
    cached: ClassVar[bool] = True  # a run stores its selections
    options: OptionsT

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.name = vars(cls).get("name", cls.__name__)
        cls.options_type = options_type_of(cls)

    def __init__(self, *, seed: int = 0, **options: object) -> None:
        self.configure(seed, options)

    def configure(self, seed: int, options: Mapping[str, object]) -> Self:
        """Set the seed and all options anew."""
        if not isinstance(seed, Integral):
            raise SelectorError(f"The seed must be a whole number, not {seed!r}.")
        self.seed: int = int(seed) % 2**63
        self.options = cast(OptionsT, self.options_type.parse(self.name, options))
        common_options.check(self.options)
        self.facts: dict[str, Any] = {}  # what fitting found out, for the run's record
        self._fitted: bool = False
        return self

    def unfitted_copy(self) -> Self:
        """One that shares no list or other container with this one."""
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(one) for name, one in vars(self).items() if type(one) in (list, dict, set)})
        return twin

    def fit(self, pool: Sequence[Example], context: FitContext | None = None) -> Self:
        self.attach(pool, context).learn()
        self.warn_of_idle(common_options.idle_without_a_task())
        return self

    def attach(self, pool: Sequence[Example] | Pool, context: FitContext | None = None) -> Self:
        """The cheap first half of `fit`, after which `cache_identity` is known."""
        blank, whole = self.unfitted_copy(), pool
        self.context = context or FitContext()
        if not isinstance(whole, Pool):
            whole = Pool(whole, self.options.pool_size, self.seed)
        self.pool = whole.withholding(self.context.withheld)
        self.facts, self._fitted = {}, False
        self._forget_models()
        self.stages = Stages(self, blank)
        if self.stages.fits == [self]:
            self._resolve()
        if whole is not pool:
            common_options.report_merged(self.context.task or self.name, self.pool)
            self.warn_of_idle(common_options.idle(self) | self.stages.fits[0]._idle_options())
        return self

    def learn(self) -> Self:
        """The second half of `fit`."""
        if not self._fitted:
            if self.stages.fits == [self]:
                self._check_encoder()
                self._learn()
            self.stages.learn()
            self._fitted = True
        return self

    def select(
        self, queries: Sequence[str | Example], k: int, *, never: Sequence[Collection[str]] | None = None
    ) -> list[Selection]:
        """Up to `k` shots for each query, best first. `never` lists, for each, inputs that it must not be shown."""
        asked = self._queries(queries)
        for place, others in enumerate(never or ()):
            asked[place] = copy.copy(asked[place])
            asked[place].never += tuple(as_query(other).question for other in others)
        check_shots(k)
        try:
            with cache.transient():
                return [ranked for block in self.blocks(len(asked)) for ranked in self.select_block(asked[block], k)]
        finally:
            self.release()

    def select_block(self, queries: Sequence[Query], k: int) -> list[Selection]:
        if k == 0:
            return [Selection([], []) for _ in queries]
        drop = self.options.twins == "drop"
        banned = [self.pool.rows_like([*query.never, *[query.question] * drop]) for query in queries]
        return [
            Selection([self.pool.ids[row] for row in ranked.ids], ranked.scores, ranked.fixed)
            for ranked in self.stages.rank(list(queries), k, banned)
        ]

    def release(self) -> None:
        """Unload the scorer."""
        for fit in self.stages.fits:
            fit.release_scorer()

    def blocks(self, queries: int) -> list[slice]:
        """Queries are ranked in fixed blocks, because rounding varies with the shape of a batch."""
        size = self.block_size * len(self.stages.fits)
        return [slice(start, start + size) for start in range(0, queries, size)]

    @property
    def block_size(self) -> int:
        return QUERY_BLOCK

    def resolved_options(self) -> dict[str, Any]:
        """Every option, with what `auto` came to."""
        return self.options.model_dump() | self._resolved_hardware()

    def recorded_options(self) -> dict[str, Any]:
        return self.stages.fits[0].resolved_options() | self.stages.resolved_options()

    def identity(self) -> list[object]:
        """With the code and the queries, all that the selections depend on. Add to it any file that a method reads."""
        prompt_only = ("order", "max_tokens", "labels", "device")
        options = {name: value for name, value in self.resolved_options().items() if name not in prompt_only}
        learnt_from = sorted(self.pool.withheld) if self.learns_from_outputs else None
        return [self.name, self.seed, options, self.pool.digest, learnt_from, self._models_identity()]

    @property
    def _learns_in_this_run(self) -> bool:
        return self.learns_from_outputs and not getattr(self.options, "checkpoint", None)

    def learnable_rows(self) -> list[int]:
        """The rows whose outputs may be learnt from: none that is, or is a twin of, an evaluation doc."""
        return [row for row, example in enumerate(self.pool.examples) if example.output]

    def generator(self, query: str) -> np.random.Generator:
        """Randomness that depends on the seed and this query alone."""
        return np.random.default_rng([self.seed, input_hash(query)])

    def warn(self, message: str) -> None:
        """Warnings go into the record too, so that a warm run repeats them."""
        if message not in (said := self.facts.setdefault("warnings", [])):
            said.append(message)
            log.warning(f"{self.context.task or self.name}: {message}")

    def warn_of_idle(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            if name in self.options.model_fields_set:
                self.warn(f"the option {name} has no effect, because {reason}.")

    def _require_fitted(self) -> None:
        if not self._fitted:
            raise SelectorError(f"Call fit(pool) on the {self.name} selector first.")

    def _queries(self, queries: Sequence[str | Example]) -> list[Query]:
        self._require_fitted()
        if isinstance(queries, str):
            raise SelectorError("Queries come as a list: pass [query] for a single one.")
        return [
            Query(checked_text(query.input, f"Query {number}"), choices=query.choices)
            if isinstance(query, Example)
            else as_query(checked_text(query, f"Query {number}"))
            for number, query in enumerate(queries)
        ]

    def _resolve(self) -> None:
        """Look up what the options name, and refuse a pool that will not do. Loads no model."""

    def _idle_options(self) -> dict[str, str]:
        """The method's own options that can have no effect in this run, each with the reason."""
        return {}

    def _learn(self) -> None:
        """Index, encode or train on `self.pool`."""

    @abc.abstractmethod
    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        """For one block of queries, the best `k` rows of `self.pool` that are not banned."""


def check_shots(k: object) -> None:
    if not isinstance(k, Integral) or not 0 <= int(k) <= MAX_SHOTS:
        raise SelectorError(f"The number of shots (k, or --num_fewshot) must be from 0 to {MAX_SHOTS:,}, not {k!r}.")
