"""The encoder and the language model that a selector may use. Each loads only when the cache lacks something."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from icl_selectors import cache
from icl_selectors.cache.scores import stored_scores
from icl_selectors.core.precision import Precision, precision_name
from icl_selectors.core.scorer import Request, Scorer, checked_scores
from icl_selectors.errors import SelectorError
from icl_selectors.selection.context import FitContext, PlainPrompts, Prompts
from icl_selectors.selection.options import EncoderOptions, Options, ScorerOptions
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.query import Query
from icl_selectors.selectors.front import Front

if TYPE_CHECKING:
    from icl_selectors.encoding.encoder import Encoder


class Models(Front[Pipeline]):
    """The part of `BaseSelector` behind `uses_encoder` and `uses_scorer`. Both models are part of the cache key."""

    uses_encoder: ClassVar[bool] = False
    """Set it to get `self.encoder`, and the options `encoder`, `device` and `dtype`."""
    uses_scorer: ClassVar[bool] = False
    """Set it to get `self.loglikelihoods`, and the option `scorer`."""
    _trains: ClassVar[bool] = False  # it has the option checkpoint
    _encoder: "Encoder | None" = None
    _scorer: Scorer | None = None

    @property
    def encoder(self) -> "Encoder":
        """Its `encode(texts, layers=())` gives unit vectors, as texts x layers x width: by default the last layer."""
        if not self.uses_encoder:
            raise SelectorError(f"To use the encoder, set `uses_encoder = True` in the class {self.name}.")
        if self._encoder is None:
            self._encoder = self._open(self._encoder_name())
        return self._encoder

    @encoder.setter
    def encoder(self, encoder: "Encoder") -> None:
        self._encoder = encoder

    @property
    def scorer(self) -> Scorer:
        if not self.uses_scorer:
            raise SelectorError(f"To use the scorer, set `uses_scorer = True` in the class {self.name}.")
        if self._scorer is None and self.options.scorer:
            # A plugin, since selectors know nothing of lm-eval.
            named = entry_points(group="icl_selectors.scorers")["hf"].load()
            self._scorer = named(self.options.scorer, getattr(self.options, "device", "auto"))
        if (scorer := self._scorer or self.context.scorer) is None:
            way_out = ", or checkpoint=DIR" if self._trains else ""
            raise SelectorError(f"{self.name} needs an LM to score candidates. Pass scorer=NAME{way_out}.")
        return scorer

    def loglikelihoods(self, requests: Sequence[Request]) -> list[float]:
        """The scorer's log-likelihood of each continuation after its prompt. A call is paid for once."""
        return stored_scores(
            cache.digest(self.scorer.identity, requests), lambda: checked_scores(self.scorer, requests)
        )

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

    def _scorer_in_use(self) -> Scorer | None:
        return (self._scorer or self.context.scorer) if self.uses_scorer else None

    @property
    def _prompts(self) -> Prompts:
        return self.context.prompts or PlainPrompts(self.pool.given)

    def _encoder_name(self) -> str:
        return self.options.encoder

    def _open(self, name: str, dtype: Precision | None = None) -> "Encoder":
        from icl_selectors.encoding.encoder import Encoder

        return Encoder(name, self.options.device, dtype or self.options.dtype)

    def _scores_in_this_run(self) -> bool:
        return self.uses_scorer

    def _take_pool(self, pool: Pool, context: FitContext) -> None:
        super()._take_pool(pool, context)
        self._encoder = self._scorer = None

    def _check_encoder(self) -> None:
        if self.uses_encoder:
            self.facts["encoder_revision"] = self.encoder.source.revision
            for warning in self.encoder.warnings(self.pool.inputs):
                self.warn(warning)

    def _length_warnings(self, queries: Sequence[Query], what: str) -> list[str]:
        reads_queries = self.uses_encoder and not getattr(self, "same_for_all", False)
        return self.encoder.length_warnings(queries, what) if reads_queries else []

    def _resolved_hardware(self) -> dict[str, str]:
        if not self.uses_encoder:
            return {}
        return {"device": str(self.encoder.device), "dtype": precision_name(self.encoder.dtype)}

    def _models_identity(self) -> list[object]:
        encoder = self.encoder.identity if self.uses_encoder else None
        return [encoder, self.scorer.identity if self._scores_in_this_run() else None]


def options_type_of(cls: Any) -> type[Options]:
    """The class's options: those that it names, as in `BaseSelector[MyOptions]`, and those of its models."""
    named = [one for base in vars(cls).get("__orig_bases__", ()) for one in get_args(base) if isinstance(one, type)]
    own = cls.options_type if "options_type" in vars(cls) or not named else named[0]
    needed = [EncoderOptions] * cls.uses_encoder + [ScorerOptions] * cls.uses_scorer
    if not (missing := [options for options in needed if not issubclass(own, options)]):
        return own
    home = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.options_type"}  # so that it pickles
    return type(own.__name__, (*[own] * (own is not Options), *missing), home)
