"""What the report shows: a panel for each task and metric, with a row for each model, selector and shot count."""

from dataclasses import dataclass, field
from math import isclose

from icl_selectors.core.copying import Copying
from icl_selectors.core.statistics import Difference, Interval, Stratum, paired_difference
from icl_selectors.report.runs import Run

AVERAGE = "average"  # the panel of the plain mean over tasks


@dataclass
class AgainstVote:
    """What a model adds to the vote of its shots."""

    tasks: list[Copying]
    copy_rate: float | None
    accuracy_when_vote_wrong: float | None = None
    gain: Difference | None = None


@dataclass(eq=False)
class Row:
    model: str
    selector: str
    shots: int | None  # None for a group whose tasks differ in it
    score: float
    interval: Interval | None
    seed_scores: list[float]
    strata: list[Stratum] | None  # None where docs cannot be paired
    facts: dict[str, float]  # from the runs' records, by the fields of columns.COLUMNS
    runs: list[Run]
    against_vote: AgainstVote | None = None
    baseline: "Row | None" = None
    difference: Difference | None = None  # from the baseline
    published: float | None = None
    not_comparable: list[str] = field(default_factory=list)  # why `published` is no yardstick for this row

    @property
    def selected(self) -> bool:
        return all(run.selected for run in self.runs)

    @property
    def method(self) -> str:
        """Of a group, that of its tasks that used a selector."""
        return max(self.runs, key=lambda run: run.selected).method

    @property
    def mostly_empty(self) -> bool:
        return 2 * sum(run.empty_answers for run in self.runs) > sum(run.docs for run in self.runs)

    def minus(self, other: "Row") -> Difference | None:
        # Rows of one panel that have per-doc scores have them for the same docs: see discovery._name_tasks.
        return paired_difference(self.strata, other.strata) if self.strata and other.strata else None


@dataclass
class Lead:
    """One model's score minus another's, with one selector."""

    ahead: str
    behind: str
    tied: bool
    difference: Difference | None
    docs_needed: int | None = None  # to separate the two, where they are not and more docs would

    @property
    def is_clear(self) -> bool:
        return self.difference is not None and self.difference.significant


@dataclass
class ModelOrder:
    shots: int | None
    rankings: dict[str, list[Row]]  # by selector, best model first
    leads: dict[str, list[Lead]]  # by selector, for every pair of models


@dataclass(eq=False)
class Panel:
    task: str
    key: str  # lm-eval's "metric,filter"
    docs: int
    higher_is_better: bool
    is_proportion: bool
    rows: list[Row]
    members: list[str] = field(default_factory=list)  # the tasks of a group
    baseline: str | None = None  # a row on another pool may have its own
    orders: list[ModelOrder] = field(default_factory=list)

    @property
    def metric(self) -> str:
        return self.key.partition(",")[0]

    @property
    def filter(self) -> str:
        return self.key.partition(",")[2]

    @property
    def metric_label(self) -> str:
        return self.metric if self.filter == "none" else f"{self.metric}, {self.filter}"

    @property
    def scale(self) -> int:
        return 100 if self.is_proportion else 1

    @property
    def is_group(self) -> bool:
        return bool(self.members) and self.task != AVERAGE

    @property
    def baselines(self) -> list[str]:
        return list(dict.fromkeys(row.baseline.selector for row in self.rows if row.baseline and row.difference))

    def verdict(self, row: Row) -> str:
        """Against the baseline: "better", "worse", or "" if it may be chance."""
        if not (row.difference and row.difference.significant):
            return ""
        return "better" if (row.difference.value > 0) == self.higher_is_better else "worse"

    def is_highest(self, row: Row) -> bool:
        """Among the selectors with its model and shot count. All that tie for it are."""
        return self._is_first(row, self._rivals(row))

    def is_best(self, row: Row) -> bool:
        """The highest score, if it is not chance: it beats its baseline, or is the baseline and beats all others."""
        others = [one for one in self._rivals(row) if one is not row]
        beats_all = bool(others) and all(one.baseline is row and self.verdict(one) == "worse" for one in others)
        return self.is_highest(row) and (self.verdict(row) == "better" or beats_all)

    def is_top(self, row: Row) -> bool:
        """The highest score of the whole table, if it is its model's best."""
        return self._is_first(row, self.rows) and self.is_best(row)

    def leads_all_models(self, row: Row) -> bool:
        leads = (
            lead for order in self.orders if order.shots == row.shots for lead in order.leads.get(row.selector, [])
        )
        own = [lead for lead in leads if row.model in (lead.ahead, lead.behind)]
        return bool(own) and all(lead.ahead == row.model and lead.is_clear for lead in own)

    def _rivals(self, row: Row) -> list[Row]:
        return [one for one in self.rows if (one.model, one.shots) == (row.model, row.shots)]

    def _is_first(self, row: Row, rows: list[Row]) -> bool:
        return isclose(row.score, (max if self.higher_is_better else min)(one.score for one in rows))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(row.model for row in self.rows))

    @property
    def selectors(self) -> list[str]:
        return list(dict.fromkeys(row.selector for row in self.rows))
