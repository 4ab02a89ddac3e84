"""The selector protocol, and the base class that keeps its promises for every method."""

import abc
from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np

from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import Example, Selection, input_hash
from icl_selectors.selectors.context import FitContext
from icl_selectors.selectors.options import Options
from icl_selectors.selectors.pool import Pool, checked_text

MAX_SHOTS = 10_000
QUERY_BLOCK = 128

OptionsT = TypeVar("OptionsT", bound=Options)
Banned = Sequence[Collection[int]]  # for each query, the rows that it must not be given


@runtime_checkable
class Selector(Protocol):
    """All that another package's selector needs. It is constructed as `cls(seed=..., **options)`."""

    def fit(self, pool: Sequence[Example]) -> Self: ...

    def select(self, queries: Sequence[str], k: int) -> list[Selection]: ...


class BaseSelector(abc.ABC, Generic[OptionsT]):
    """Checks options and input, and handles duplicates and twins. A method adds `_learn` and `_rank`."""

    name: str
    options_type: ClassVar[type[Options]] = Options
    pool: Pool
    context: FitContext

    def __init__(self, *, seed: int = 0, **options: object) -> None:
        if not isinstance(seed, Integral):
            raise SelectorError(f"The seed must be a whole number, not {seed!r}.")
        self.seed: int = int(seed) % 2**63
        self.options: OptionsT = cast(OptionsT, self.options_type.parse(self.name, options))
        self.facts: dict[str, Any] = {}  # what fitting found out, for the run's record
        self._fitted: bool = False

    def fit(self, pool: Sequence[Example], context: FitContext | None = None) -> Self:
        return self.attach(pool, context).learn()

    def attach(self, pool: Sequence[Example], context: FitContext | None = None) -> Self:
        """The cheap first half of `fit`, after which `identity` is known."""
        self.pool = Pool(pool, self.options.pool_size, self.seed)
        self.context = context or FitContext()
        self.facts, self._fitted = {}, False
        self._resolve()
        return self

    def learn(self) -> Self:
        """The second half of `fit`."""
        if not self._fitted:
            self._learn()
            self._fitted = True
        return self

    def select(
        self, queries: Sequence[str | Example], k: int, *, never: Sequence[Collection[str]] | None = None
    ) -> list[Selection]:
        """Up to `k` shots for each query, best first. `never` lists, for each, inputs that it must not be shown."""
        texts = self._texts(queries)
        check_shots(k)
        if k == 0:
            return [Selection([], []) for _ in texts]
        banned = [
            self.pool.rows_like([*others, text] if self.options.twins == "drop" else others)
            for text, others in zip(texts, never or [()] * len(texts), strict=True)
        ]
        return [
            Selection([self.pool.ids[row] for row in ranked.ids], ranked.scores)
            for block in self.blocks(len(texts))
            for ranked in self._rank(texts[block], min(k, len(self.pool)), banned[block])
        ]

    def blocks(self, queries: int) -> list[slice]:
        """Queries are ranked in fixed blocks, because rounding varies with the shape of a batch."""
        return [slice(start, start + self.block_size) for start in range(0, queries, self.block_size)]

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("icl_selectors.")

    @property
    def block_size(self) -> int:
        return QUERY_BLOCK

    def resolved_options(self) -> dict[str, Any]:
        """Every option, with what `auto` came to."""
        return self.options.model_dump()

    def identity(self) -> list[object]:
        """With the code and the queries, all that the selections depend on."""
        prompt_only = ("order", "max_tokens", "device")
        options = {name: value for name, value in self.resolved_options().items() if name not in prompt_only}
        return [self.name, self.seed, options, self.pool.digest]

    def learnable_rows(self) -> list[int]:
        """The rows whose outputs may be learnt from: none that is, or is a twin of, an evaluation doc."""
        withheld = self.pool.rows_like(self.context.withheld)
        return [row for row, example in enumerate(self.pool.examples) if example.output and row not in withheld]

    def generator(self, query: str) -> np.random.Generator:
        """Randomness that depends on the seed and this query alone."""
        return np.random.default_rng([self.seed, input_hash(query)])

    def warn(self, message: str) -> None:
        """Warnings go into the record too, so that a warm run repeats them."""
        self.facts.setdefault("warnings", []).append(message)
        log.warning(f"{self.context.task or self.name}: {message}")

    def _require_fitted(self) -> None:
        if not self._fitted:
            raise SelectorError(f"Call fit(pool) on the {self.name} selector first.")

    def _texts(self, queries: Sequence[str | Example]) -> list[str]:
        self._require_fitted()
        if isinstance(queries, str):
            raise SelectorError("Queries come as a list: pass [query] for a single one.")
        return [
            checked_text(query.input if isinstance(query, Example) else query, f"Query {number}")
            for number, query in enumerate(queries)
        ]

    def _resolve(self) -> None:
        """Look up what the options name, and refuse a pool that will not do. Loads no model."""

    def _learn(self) -> None:
        """Index, encode or train on `self.pool`."""

    @abc.abstractmethod
    def _rank(self, queries: list[str], k: int, banned: Banned) -> list[Selection]:
        """For one block of queries, the best `k` rows of `self.pool` that are not banned."""


def check_shots(k: object) -> None:
    if not isinstance(k, Integral) or not 0 <= int(k) <= MAX_SHOTS:
        raise SelectorError(f"The number of shots (k, or --num_fewshot) must be from 0 to {MAX_SHOTS:,}, not {k!r}.")
