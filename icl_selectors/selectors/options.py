"""The options that all selectors share, and how bad ones are reported."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from icl_selectors.errors import SelectorError, unknown


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    order: Literal["ascending", "descending", "random"] = Field(
        "ascending", description="order in the prompt; ascending puts the best shot next to the question"
    )
    twins: Literal["drop", "keep"] = Field("drop", description="whether a row with the query's own input may be shown")
    pool_size: int | None = Field(None, ge=1, description="choose from a seeded sample of this many rows")
    max_tokens: int | None = Field(None, ge=1, description="most tokens for the prompt and its answer together")
    query: str | None = Field(None, min_length=1, description="Jinja template or field name of the text to compare")

    @classmethod
    def parse(cls, selector: str, given: Mapping[str, object]) -> Self:
        for name in given:
            if name not in cls.model_fields:
                raise unknown(f"{selector} option", name, cls.model_fields)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            raise SelectorError(f"Bad value {name}={given[name]!r} for {selector}: {problem['msg']}.") from None
