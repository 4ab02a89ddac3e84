"""The base class of every method. A method gives its options, `_learn` and `_rank`, and the pipeline does the rest."""

import abc
import copy
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast, get_args

import numpy as np

from icl_selectors import cache
from icl_selectors.cache import stored_scores
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import (
    DEFAULT_SEED,
    Example,
    Request,
    Scorer,
    Selection,
    checked_scores,
    input_hash,
    prompt_places,
)
from icl_selectors.selection.context import FitContext, PlainPrompts, Prompts
from icl_selectors.selection.method import Banned, Facts, warn_of_idle
from icl_selectors.selection.options import EncoderOptions, Options, ScorerOptions
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.pool import Pool, rare_full_collections
from icl_selectors.selection.query import Query, check_shots, typed_queries
from icl_selectors.selection.stages import chooser_for
from icl_selectors.selectors import old_pickles
from icl_selectors.settings.models import Precision, precision_name

if TYPE_CHECKING:
    from icl_selectors.encoding.encoder import Encoder

QUERY_BLOCK = 128

OptionsT = TypeVar("OptionsT", bound=Options)


class BaseSelector(abc.ABC, Generic[OptionsT]):
    """A method adds `_rank`, and gets the common options, the cache and the guards against leaks.

    Subclass `BaseSelector[MyOptions]` to have options of your own.
    """

    name: str
    options_type: ClassVar[type[Options]] = Options
    uses_encoder: ClassVar[bool] = False
    """Set it to get `self.encoder`, and the options `encoder`, `device` and `dtype`."""
    uses_scorer: ClassVar[bool] = False
    """Set it to get `self.loglikelihoods`, and the option `scorer`."""
    learns_from_outputs: ClassVar[bool] = True
    """Set it to False if the method never reads an output. `folds=` then fits it only once."""
    learns_across_tasks: ClassVar[bool] = False  # one fit serves all the tasks of a run, through `context.lessons`
    same_for_all: ClassVar[bool] = False
    """Set it if all queries get one set. The selector can then serve as `fixed_by=`."""
    cached: ClassVar[bool] = True
    """Whether a run stores its selections."""
    _trains: ClassVar[bool] = False  # it has the option checkpoint

    options: OptionsT
    pool: Pool
    """The distinct rows, as `pool.inputs` and `pool.examples`."""
    context: FitContext
    num_fewshot: int | None = None
    """The number of shots that its sampler file gave it, which is the default of `k`."""
    _seed_was_given = False
    _pipeline: Pipeline | None = None
    _encoder: "Encoder | None" = None
    _scorer: Scorer | None = None

    def __init_subclass__(cls, **arguments: Any) -> None:
        """The class's options are those that it names, as in `BaseSelector[MyOptions]`, and those of its models."""
        super().__init_subclass__(**arguments)
        cls.name, bases = vars(cls).get("name", cls.__name__), vars(cls).get("__orig_bases__", ())
        given = [getattr(one, "__bound__", one) for base in bases for one in get_args(base)]  # a TypeVar has a bound
        named = [one for one in given if isinstance(one, type) and issubclass(one, Options)]
        own = cls.options_type if "options_type" in vars(cls) or not named else named[0]
        needed = {EncoderOptions: cls.uses_encoder, ScorerOptions: cls.uses_scorer}
        if missing := [options for options, is_used in needed.items() if is_used and not issubclass(own, options)]:
            home = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.options_type"}  # for pickle
            own = type(own.__name__, tuple(missing if own is Options else [own, *missing]), home)
        cls.options_type = own

    def __init__(self, *, seed: int | None = None, **options: object) -> None:
        self._set_options(DEFAULT_SEED if seed is None else seed, options)
        self._seed_was_given = seed is not None  # or else a run gives it its own

    # What a program calls

    @rare_full_collections()
    def fit(self, pool: Sequence[Example], context: FitContext | None = None) -> Self:
        """Learn the pool. A fitted selector can be pickled, if its own attributes can."""
        self._pipeline = None
        self._pipeline = Pipeline.of(self, pool, context or FitContext()).learn()
        traits = {name: self.options.traits(name) for name in self.options.given() if name not in ("order", "query")}
        idle = [name for name, one in traits.items() if one.of_prompts or one.of_tasks]
        warn_of_idle(self, dict.fromkeys(idle, "a selector in Python reads no task and writes no prompt"))
        return self

    @rare_full_collections()
    def select(
        self, queries: Sequence[str | Example], k: int | None = None, *, never: Sequence[Collection[str]] | None = None
    ) -> list[Selection]:
        """Up to `k` shots for each query, best first. `never` lists, for each, inputs that it must not be shown."""
        pipeline, asked = self._fitted_pipeline(), typed_queries(queries, never)
        return pipeline.select(asked, self._count(k))

    def shots(self, query: str | Example, k: int | None = None) -> list[Example]:
        """One query's shots as rows of the pool, in the order of a prompt: by default, the best is last."""
        (ranked,) = self.select([query], self._count(k))
        text = query.input if isinstance(query, Example) else query
        places = prompt_places(self.options.order, self.seed, text, len(ranked.ids), ranked.fixed)
        return [self.pool.given[ranked.ids[place]] for place in places]

    # What a method overrides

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
    def block_size(self) -> int:
        """Queries are ranked and cached this many at a time, 128 by default."""
        return QUERY_BLOCK

    def identity(self) -> list[object]:
        """With the code and the queries, all that the selections depend on. Add to it any file that a method reads."""
        options = {name: value for name, value in self.resolved_options().items() if self.options.traits(name).in_key}
        learnt_from = sorted(self.pool.withheld) if self.learns_from_outputs else None
        encoder = self.encoder.identity if self.uses_encoder else None
        scorer = self.scorer.identity if self._scores_in_this_run() else None
        return [self.name, self.seed, options, self.pool.digest, learnt_from, encoder, scorer]

    def resolved_options(self) -> dict[str, Any]:
        """Every option, with what `auto` came to."""
        options = self.options.model_dump()
        if self.uses_encoder:
            options |= {"device": str(self.encoder.device), "dtype": precision_name(self.encoder.dtype)}
        return options

    @property
    def _learns_in_this_run(self) -> bool:
        return self.learns_from_outputs

    def _scores_in_this_run(self) -> bool:
        return self.uses_scorer

    def _encoder_name(self) -> str:
        return cast(EncoderOptions, self.options).encoder

    def _open(self, name: str, dtype: Precision | None = None) -> "Encoder":
        from icl_selectors.encoding.encoder import Encoder

        options = cast(EncoderOptions, self.options)
        return Encoder(name, options.device, dtype or options.dtype)

    # What a method may use

    @property
    def encoder(self) -> "Encoder":
        """Its `encode(texts, layers=())` gives unit vectors, as texts x layers x width: by default the last layer."""
        if not self.uses_encoder:
            raise SelectorError(f"To use the encoder, set `uses_encoder = True` in the class {self.name}.")
        if self._encoder is None:
            self._encoder = self._open(self._encoder_name())
        return self._encoder

    @property
    def scorer(self) -> Scorer:
        if not self.uses_scorer:
            raise SelectorError(f"To use the scorer, set `uses_scorer = True` in the class {self.name}.")
        if self._scorer is None and (name := cast(ScorerOptions, self.options).scorer):
            from icl_selectors.harness.models.scorer import named_scorer

            self._scorer = named_scorer(name, getattr(self.options, "device", "auto"))
        if (scorer := self._scorer_in_use()) is None:
            way_out = ", or checkpoint=DIR" if self._trains else ""
            raise SelectorError(f"{self.name} needs an LM to score candidates. Pass scorer=NAME{way_out}.")
        return scorer

    def learnable_rows(self) -> list[int]:
        """The rows whose outputs may be learnt from: none that is, or is a twin of, an evaluation doc."""
        return [row for row, example in enumerate(self.pool.examples) if example.output]

    def generator(self, query: str) -> np.random.Generator:
        """Randomness that depends on the seed and this query alone."""
        return np.random.default_rng([self.seed, input_hash(query)])

    def loglikelihoods(self, requests: Sequence[Request]) -> list[float]:
        """The scorer's log-likelihood of each continuation after its prompt. A call is paid for once."""
        key = cache.digest(self.scorer.identity, requests)
        return stored_scores(key, lambda: checked_scores(self.scorer, requests))

    def prompt(self, query: Query, shots: Sequence[int]) -> str:
        """The doc's prompt with these rows as its shots, in this order. It has no chat template."""
        return self.preamble(query, shots) + query.shown

    def preamble(self, query: Query, shots: Sequence[int]) -> str:
        """The part of `prompt` before the question."""
        if not self.pool.rows_like(query.never).isdisjoint(shots):
            raise SelectorError(f"{self.name} put a doc's own row into its prompt. Leave out the rows in `banned`.")
        return query.description + self._prompts.shots_text([self.pool.ids[shot] for shot in shots])

    def choice_requests(self, query: Query, shots: Sequence[int]) -> list[Request]:
        """For `loglikelihoods`: one request for each of `query.choices`."""
        preamble = self.preamble(query, shots)
        return [(preamble + text, continuation) for text, continuation in query.endings]

    def row_request(self, row: int, shots: Sequence[int]) -> Request:
        """For `loglikelihoods`: a pool row's own output after these shots."""
        if not self.pool.withheld.isdisjoint([row, *shots]):
            raise SelectorError(f"{self.name} tried to learn from an evaluation doc. Keep to `learnable_rows()`.")
        return self._prompts.request([self.pool.ids[shot] for shot in shots], self.pool.ids[row])

    def warn(self, message: str) -> None:
        """Log a warning. It goes into the record too, so that a run from the cache repeats it."""
        if message not in (said := self.facts.setdefault("warnings", [])):
            said.append(message)
            log.warning(f"{self.context.task or self.name}: {message}")

    # What the pipeline and pickle call

    @property
    def _prompts(self) -> Prompts:
        return self.context.prompts or PlainPrompts(self.pool.given)

    def _scorer_in_use(self) -> Scorer | None:
        return (self._scorer or self.context.scorer) if self.uses_scorer else None

    def _count(self, k: int | None) -> int:
        if (k := self.num_fewshot if k is None else k) is None:
            raise SelectorError("Say how many shots you want, with k=.")
        check_shots(k)
        return k

    def _fitted_pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise self._not_fitted()
        return self._pipeline

    def _not_fitted(self) -> SelectorError:
        return SelectorError(f"Call fit(pool) on the {self.name} selector first.")

    def _set_options(self, seed: int, options: Mapping[str, object]) -> None:
        if not isinstance(seed, Integral):
            raise SelectorError(f"The seed must be a whole number, not {seed!r}.")
        self.seed: int = int(seed) % 2**63
        self.options = cast(OptionsT, self.options_type.parse(self.name, options))
        if "fixed_by" in options:  # a bad one is refused now, before any task is loaded
            chooser_for(self.options, 0)
        self.facts: Facts = {}
        self._pickle_format = old_pickles.FORMAT

    def _take_pool(self, pool: Pool, context: FitContext) -> None:
        self.pool, self.context, self.facts = pool, context, {}
        self._encoder = self._scorer = None

    def _own_settings(self) -> dict[str, Any]:
        """What a subclass has set. It shares no list or other container with this selector."""
        ours = ("options", "facts", "pool", "context", "_pipeline", "_encoder", "_scorer")
        own = {name: one for name, one in vars(self).items() if name not in ours}
        return {name: copy.copy(one) if type(one) in (list, dict, set) else one for name, one in own.items()}

    def _unfitted_copy(self, seed: int, options: Mapping[str, object]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._own_settings())
        twin._set_options(seed, options)
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        old_pickles.upgrade(self)
