"""What the pipeline asks of a method, and what it and a replay offer to a run."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from icl_selectors.core.scorer import Scorer
from icl_selectors.examples import Selection
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.query import Query

Banned = Sequence[Collection[int]]  # for each query, the rows that it must not be given
Facts = dict[str, Any]  # what fitting found out, for the run's record


class Cost(NamedTuple):
    """Upper bounds."""

    rows_to_encode: int = 0
    lm_calls: int = 0


class Configured(Protocol):
    """A selector with its options and its pool."""

    name: str
    seed: int
    options: Any
    facts: Facts
    pool: Pool
    context: FitContext

    def warn(self, message: str) -> None: ...

    def _take_pool(self, pool: Pool, context: FitContext) -> None: ...


class Method(Configured, Protocol):
    """`BaseSelector` documents these. Those that its page leaves out are private, so a method's own names are free."""

    cached: ClassVar[bool]
    uses_encoder: ClassVar[bool]
    learns_from_outputs: ClassVar[bool]
    _trains: ClassVar[bool]

    @property
    def block_size(self) -> int: ...

    @property
    def _learns_in_this_run(self) -> bool: ...

    @property
    def _rehearses(self) -> bool: ...

    def identity(self) -> list[object]: ...

    def resolved_options(self) -> dict[str, Any]: ...

    def _unfitted_copy(self, seed: int, options: Mapping[str, object]) -> Self: ...

    def _own_settings(self) -> dict[str, Any]: ...

    def _resolve(self) -> None: ...

    def _idle_options(self) -> dict[str, str]: ...

    def _check_encoder(self) -> None: ...

    def _length_warnings(self, queries: Sequence[Query], what: str) -> list[str]: ...

    def _learn(self) -> None: ...

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]: ...

    def _calls_to_learn(self) -> int: ...

    def _calls_to_rank(self, queries: Sequence[Query], k: int) -> int: ...

    def _scorer_in_use(self) -> Scorer | None: ...


class ShotSource(Protocol):
    """Gives queries their ranked shots, as positions in the examples that were given."""

    cold_seconds: float  # what the last `select_docs` would have taken with an empty cache

    @property
    def selector(self) -> Configured: ...

    def recorded_options(self) -> dict[str, Any]: ...

    def check(self, k: int) -> None:
        """Refuse, before any work, what `select_docs` would."""

    def learn(self) -> Self: ...

    def select(self, queries: Sequence[Query], k: int) -> list[Selection]:
        """For typed queries. It leaves nothing in the cache."""

    def select_docs(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[int, Selection]:
        """For the `wanted` positions of a whole evaluation split."""

    def uncached_cost(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[str, Cost]:
        """Of each piece of work that `select_docs` lacks, by a key that runs which share it have in common."""

    def scorers(self) -> list[Scorer]:
        """Whoever selects releases these afterwards."""
