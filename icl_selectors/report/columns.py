"""The columns that come from a run's record. The terminal, the page and summary.csv all read this list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True, kw_only=True)
class Column:
    """A row shows the mean over its seeds, and nothing where a record lacks the field, as an older release's may."""

    field: str  # of core.record.Record
    csv_name: str
    heading: str | None = None  # None keeps it to summary.csv
    meaning: str = ""
    text: Callable[[float], str] = "{:,.0f}".format
    adds_up: bool = True  # over the tasks of a group; otherwise it is weighted as the score is
    needs_selector: bool = True  # it is blank where lm-eval chose the shots, or there are none
    hidden_if_zero: bool = False  # a table leaves it out where no row has any


COLUMNS = (
    Column(
        field="vote_accuracy",
        csv_name="no_llm_accuracy",
        heading="No LLM",
        meaning="The percentage of docs that the shots' vote gets right. A score near it owes little to the model.",
        text=lambda share: f"{100 * share:.1f}",
        adds_up=False,
    ),
    Column(field="mean_shots", csv_name="mean_shots", adds_up=False),
    Column(
        field="twins_found",
        csv_name="docs_with_twins",
        heading="Twins",
        meaning="Docs whose own input is also in the pool.",
        hidden_if_zero=True,
    ),
    Column(
        field="docs_trimmed",
        csv_name="docs_trimmed",
        heading="Trimmed",
        meaning="Docs that lost shots to fit the model's context.",
        hidden_if_zero=True,
    ),
    Column(
        field="cold_seconds",
        csv_name="selection_seconds",
        heading="Cost (s)",
        meaning="Seconds that selection takes with an empty cache, training included.",
        text="{:,.1f}".format,
    ),
    Column(
        field="prompt_tokens",
        csv_name="prompt_tokens",
        heading="Tokens",
        meaning="Tokens in the prompts of all docs. A prompt counts once, however many choices follow it.",
        needs_selector=False,
    ),
    Column(
        field="docs_with_answer_in_shots",
        csv_name="docs_with_answer_in_shots",
        heading="Answer shown",
        meaning="Docs with a shot whose answer is their own, and rare in the pool.",
        hidden_if_zero=True,
    ),
)


def over_seeds(seeds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {column.field: fmean(values) for column, values in _shared(seeds)}


def over_tasks(tasks: Sequence[Mapping[str, float]], weights: Sequence[float]) -> dict[str, float]:
    return {
        column.field: sum(values) if column.adds_up else fmean(values, weights) for column, values in _shared(tasks)
    }


def _shared(parts: Sequence[Mapping[str, float]]) -> list[tuple[Column, list[float]]]:
    held = [column for column in COLUMNS if all(column.field in part for part in parts)]
    return [(column, [part[column.field] for part in parts]) for column in held]
