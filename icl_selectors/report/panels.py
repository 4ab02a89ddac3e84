"""What the report shows: a panel for each task and metric, with a row for each model, selector and shot count."""

from dataclasses import dataclass, field
from math import isclose

from icl_selectors.core.copying import Copying
from icl_selectors.core.statistics import Difference, Interval, Stratum
from icl_selectors.report.runs import Run


@dataclass
class AgainstVote:
    """What a model adds to the vote of its shots."""

    tasks: list[Copying]
    copy_rate: float | None
    accuracy_when_vote_wrong: float | None = None
    gain: Difference | None = None

    @property
    def indistinct(self) -> bool:
        """Whether the model's score may be just the vote's."""
        return bool(self.gain and self.gain.interval and self.gain.interval[0] <= 0 <= self.gain.interval[1])

    @property
    def worse(self) -> bool:
        """Whether the shots alone would score higher than the model does with them."""
        return bool(self.gain and self.gain.interval and self.gain.interval[1] < 0)


@dataclass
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
    difference: Difference | None = None
    published: float | None = None
    not_comparable: list[str] = field(default_factory=list)  # why `published` is no yardstick for this row

    @property
    def selected(self) -> bool:
        return all(run.selected for run in self.runs)


@dataclass
class Lead:
    """One model's score minus another's, with one selector."""

    ahead: str
    behind: str
    tied: bool
    difference: Difference | None
    docs_needed: int | None = None  # to separate the two, where they are not and more docs would


@dataclass
class ModelOrder:
    shots: int | None
    rankings: dict[str, list[Row]]  # by selector, best model first
    leads: dict[str, list[Lead]]  # by selector, for every pair of models


@dataclass
class Panel:
    task: str
    key: str  # lm-eval's "metric,filter"
    docs: int
    higher_is_better: bool
    is_proportion: bool
    rows: list[Row]
    members: list[str] = field(default_factory=list)  # the tasks of a group
    baseline: str | None = None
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

    def is_best(self, row: Row, *, of_all_models: bool = False) -> bool:
        """Among the rows with its shot count, unless they all tie."""
        rivals = [
            one.score for one in self.rows if one.shots == row.shots and (of_all_models or one.model == row.model)
        ]
        best = max(rivals) if self.higher_is_better else min(rivals)
        return isclose(row.score, best) and not isclose(min(rivals), max(rivals))

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(row.model for row in self.rows))

    @property
    def selectors(self) -> list[str]:
        return list(dict.fromkeys(row.selector for row in self.rows))
