"""study.json: which cells of an output folder belong to the study as it now stands, and how each one ended."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from icl_selectors.files import read_stored
from icl_selectors.text import counted

STATE_FILE = "study.json"
CELLS_FOLDER = "cells"

_AS_TYPED = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)


class Cell(BaseModel):
    """One run of lm-eval. It holds labels only, and so no API key."""

    model: str
    task: str
    sampler: str
    num_fewshot: int | None
    seed: int
    status: Literal["pending", "done", "failed"] = "pending"
    folder: Annotated[str, Field(pattern=r"^(\w[\w.-]*)?$")] = ""  # a name inside CELLS_FOLDER, and never a path
    error: str | None = None

    def describe(self) -> str:
        return f"{self.model} on {self.describe_shots()}"

    def describe_shots(self) -> str:
        shots = "" if self.num_fewshot is None else f", {counted(self.num_fewshot, 'shot')}"
        return f"{self.task} with {self.sampler}{shots}, seed {self.seed}"


class PublishedTask(BaseModel):
    model_config = _AS_TYPED

    metric: str
    docs: int
    pool: int
    caveat: str | None = None


class Published(BaseModel):
    """A paper's scores, and the setting in which they were measured."""

    model_config = _AS_TYPED

    source: str
    model: str
    num_fewshot: int
    tasks: dict[str, PublishedTask]
    scores: dict[str, dict[str, float]]  # by sampler and task, as printed: proportions are in percent
    caveats: dict[str, dict[str, str]] = {}  # by sampler and task


class StudyState(BaseModel):
    format_version: int = 1
    title: str | None = None
    baseline: str | None = None
    metrics: list[str] = []
    average: bool = False
    looks: int = 1  # with --stop_early, how many times the scores may be looked at
    scorer: str | None = None  # only where a selector learns from one
    published: Published | None = None
    cells: list[Cell] = []


def read_state(folder: Path) -> StudyState:
    advice = "Remove it and run `icl-select compare` again: finished cells are kept."
    return read_stored(folder / STATE_FILE, StudyState, advice)
