"""The options that all selectors share, and how bad ones are reported."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from icl_selectors.core.precision import Precision, precision_name
from icl_selectors.errors import SelectorError, unknown

BERT = "google-bert/bert-base-uncased"
ENCODER_HELP = "Hugging Face name (NAME@REVISION pins it) or folder of the encoder"
# These act on what a method has ranked.
STAGE_OPTIONS = ("fixed", "fixed_by", "balance", "rerank", "rerank_shortlist")

PrecisionOption = Annotated[Precision, BeforeValidator(precision_name)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    order: Literal["ascending", "descending", "random"] = Field(
        "ascending", description="order in the prompt; ascending puts the best shot next to the question"
    )
    twins: Literal["drop", "keep"] = Field("drop", description="whether a row with the query's own input may be shown")
    pool_size: int | None = Field(None, ge=1, description="choose from a seeded sample of this many rows")
    max_tokens: int | None = Field(None, ge=1, description="most tokens for the prompt and its answer together")
    pool: str | None = Field(
        None, min_length=1, description="where shots come from: SPLIT, TASK:SPLIT or FILE, and several joined by +"
    )
    query: str | None = Field(None, min_length=1, description="Jinja template or field name of the text to compare")
    folds: int | None = Field(None, ge=2, le=100, description="learn in this many folds where the pool holds the docs")
    fixed: int = Field(0, ge=0, description="this many shots are the same for all docs, and come first")
    fixed_by: str = Field("random", min_length=1, description="the selector that chooses the fixed shots")
    rerank: str | None = Field(None, min_length=1, description="cross-encoder that reorders the selector's shortlist")
    rerank_shortlist: int = Field(50, ge=1, le=5000, description="the cross-encoder reads this many rows for a doc")
    balance: bool = Field(False, description="take the best rows of each label, in equal numbers")
    labels: Literal["true", "shuffled", "abstract"] = Field(
        "true", description="show the shots with labels drawn at random, or with symbols for the label words"
    )
    rationales: str | None = Field(
        None, min_length=1, description="LM whose right reasoning becomes the shots; true is the evaluated one"
    )

    @field_validator("rationales", mode="before")
    @classmethod
    def _a_model_or_a_switch(cls, given: object) -> object:
        return {"true": "true", "false": None}.get(str(given).lower(), given)

    @field_validator("labels", mode="before")
    @classmethod
    def _true_is_a_word(cls, given: object) -> object:
        return "true" if given is True else given

    def given(self) -> dict[str, Any]:
        """Those that were set."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set)}

    @classmethod
    def parse(cls, selector: str, given: Mapping[str, object]) -> Self:
        for name in given:
            if name not in cls.model_fields:
                raise unknown(f"{selector} option", name, cls.model_fields)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            what = f"Bad value {name}={given[name]!r}" if name in given else f"Bad options{name and f' ({name})'}"
            raise SelectorError(f"{what} for {selector}: {problem['msg']}.") from None


class EncoderOptions(Options):
    encoder: str = Field(BERT, min_length=1, description=ENCODER_HELP)
    device: str = Field("auto", description="cpu, mps, cuda or cuda:N; auto takes the best there is")
    dtype: PrecisionOption = Field(
        "auto", description="precision; auto takes the fastest that the hardware has natively"
    )


class ScorerOptions(Options):
    scorer: str | None = Field(
        None, min_length=1, description="Hugging Face LM that scores; default: the evaluated one"
    )
