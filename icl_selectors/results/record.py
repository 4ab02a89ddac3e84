"""A task's entry under `fewshot_sampler` in the results file: what chose its shots, and what came of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from icl_selectors.errors import SelectorError

FORMAT_VERSION = 1  # a new key with a default needs no new version
VERSION_KEY = "icl_selectors_version"  # in the results file, beside lm_eval_version
STOCK = "default"  # lm-eval's own sampler
STOCK_SAMPLERS = (STOCK, "first_n")
CONTAMINATION_REMEDY = (
    "`icl-select audit` on results with --log_samples gives the scores without such docs, and the options "
    "max_similarity=X and other=FIELD keep such rows out of the shots."
)


class Record(BaseModel):
    """What a selector found out for itself, such as MLSM's `layers`, stands beside these fields."""

    model_config = ConfigDict(extra="allow")

    status: Literal["selected", "stock"]
    selector: str
    reason: str | None = None  # why a task keeps stock prompts
    fallback: str | None = None  # the selector whose shots it gave in place of its own
    options: dict[str, Any] = {}
    given_options: dict[str, Any] = {}
    default_options: list[str] = []  # those of the given ones that have the value they would have had anyway
    sampler_file: str | None = None  # the name of the file that gave this task its selector
    tuned: dict[str, Any] | None = None  # how `tune` chose that setting, and on which rows
    seed: int | None = None
    encoder_revision: str | None = None
    warnings: list[str] = []
    controls_ignored: dict[str, str] = {}  # why each does not fit this task

    pool_size: int = 0
    pool_is_evaluation_split: bool = False
    pool_sources: dict[str, int] = {}  # the rows of each, in the order in which they are numbered
    pool_digest: str | None = None
    unusable_rows: int = 0
    rows_without_answer: int = 0  # these are among the unusable ones
    merged_rows: int = 0
    merged_rows_that_disagree: int = 0
    rationales: dict[str, Any] | None = None  # where the shots are model-written: by which model, for how many rows
    folds: int | None = None
    evaluation_docs_trained_on: int = 0

    shots_requested: int = 0
    mean_shots: float = 0
    docs_short_of_shots: int = 0  # the pool has too few rows that they may see
    docs_trimmed: int = 0
    shots_passed_over: int = 0  # that do not fit even alone
    docs_too_long: int = 0  # whose question and answer do not fit
    token_limit: int | None = None
    tokens_counted_exactly: bool = False

    ask: Literal["likelihood", "text"] | None = None  # how a multiple-choice task was put to the model
    invalid_answers: int = 0  # docs whose written answer names no choice, apart from the unfinished ones
    unfinished_answers: int = 0  # that ran out of tokens before naming one
    invalid_examples: list[str] = []

    twins_found: int = 0
    docs_with_near_copy: int = 0
    docs_failing_last_check: int = 0  # that were kept from a shot which the rule for copies had let through
    docs_with_answer_withheld: int = 0  # that were kept from other docs with their rare answer
    docs_with_answer_in_shots: int | None = None  # None where answers are labels
    vote_accuracy: float | None = None
    copy_rate: float | None = None
    accuracy_when_vote_wrong: float | None = None
    gain_over_vote: float | None = None
    gain_over_vote_interval: Sequence[float] | None = None
    seconds: float = 0
    cold_seconds: float = 0

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        if (version := stored.get("format_version")) != FORMAT_VERSION:
            raise SelectorError(f"its selector records have format {version}; upgrade icl-selectors")
        record = cls.model_validate({key: value for key, value in stored.items() if key != "format_version"})
        if any(fit.get("falls_back_to_mlsm") for fit in stored.get("fits") or [stored]):  # all that 0.3.0 wrote of it
            record.fallback = "mlsm"
        return record

    def stored(self) -> dict[str, Any]:
        """Only what was set, so that no default passes for a measurement."""
        return {"format_version": FORMAT_VERSION} | self.model_dump(exclude_unset=True)

    def update(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)
