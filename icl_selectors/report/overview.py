"""All scores in one table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import isclose
from typing import Any

from icl_selectors.report import wording
from icl_selectors.report.panels import Panel, Row

Label = tuple[str, Any]  # what it names, as "selector", and the name
Scored = tuple[Panel, Row]


@dataclass
class Overview:
    columns: list[tuple[Label, Label]]  # each under a heading that it shares with its neighbours
    sections: dict[Label, dict[Label, list[Scored | None]]]  # lines, with a place for each column

    def tallies(self) -> list[tuple[str, list[str]]]:
        """For each column, on how many tasks it stands where. Groups would count their tasks twice."""
        lines = [line for lines in self.sections.values() for line in lines.values()]
        columns = [[one for one in column if one and not one[0].members] for column in zip(*lines, strict=True)]
        highest = [str(sum(panel.is_highest(row) for panel, row in column)) for column in columns]
        places = [Counter(place for scored in column for place in _places(*scored)) for column in columns]
        against = [(label, [str(own[key]) if own else "" for own in places]) for key, label in _PLACES.items()]
        return [("Highest, or tied for it", highest), *(against if any(places) else [])]


_PLACES = {
    "above": "Above the baseline",
    "better": "… significantly",
    "tied": "Tied with it",
    "below": "Below it",
    "worse": "… significantly",
}


def _places(panel: Panel, row: Row) -> list[str]:
    if row.baseline is None:
        return []
    if isclose(row.score, row.baseline.score):
        return ["tied"]
    return ["above" if (row.score > row.baseline.score) == panel.higher_is_better else "below", panel.verdict(row)]


_LABELS: dict[str, Callable[[Panel, Row], Any]] = {
    "": lambda *_: "",
    "task": lambda panel, _: panel,
    "model": lambda _, row: row.model,
    "selector": lambda _, row: row.selector,
    "shots": lambda _, row: wording.shot_count(row.shots),
    "model and shots": lambda _, row: (row.model, wording.shot_count(row.shots)),
    "selector and shots": lambda _, row: (row.selector, wording.shot_count(row.shots)),
}


def overview(panels: list[Panel], *, section: str, line: str, heading: str, column: str) -> Overview:
    """Each argument says which of _LABELS goes there."""
    cells: dict[Label, dict[Label, dict[tuple[Label, Label], Scored]]] = {}
    columns: dict[Label, dict[Label, None]] = {}
    for panel in panels:
        for row in panel.rows:
            where, name, above, below = ((kind, _LABELS[kind](panel, row)) for kind in (section, line, heading, column))
            cells.setdefault(where, {}).setdefault(name, {})[above, below] = panel, row
            columns.setdefault(above, {})[below] = None
    order = [(above, below) for above, own in columns.items() for below in own]
    sections = {
        where: {name: list(map(own.get, order)) for name, own in lines.items()} for where, lines in cells.items()
    }
    return Overview(order, sections)
