"""Score by `max_similarity`: how a selector's score falls as its shots are kept further from the doc."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from matplotlib.axes import Axes

from icl_selectors.report import wording
from icl_selectors.report.labels import with_options
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.plots import Plot, draw, of_last_checkpoints
from icl_selectors.report.runs import Run

_LIMIT, _ENCODER = "max_similarity", "similarity_encoder"


def plot_by_similarity(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    if not (lines := dial_lines(panel)):
        return None
    points = [replace(row, selector=name) for name, rows in lines.items() for row in rows]
    limits = sorted(set(map(_limit, points)))

    def finish(axes: Axes) -> None:
        axes.set_xticks(limits, ["none" if limit == 1 else f"{limit:g}" for limit in limits])
        axes.set_xlabel(_LIMIT)

    def title(row: Row) -> str:
        return f"{row.model}, {wording.shot_count(row.shots)}"

    own = {name: colours.get(name) or colours[rows[0].selector] for name, rows in lines.items()}
    return draw(replace(panel, rows=points), points, own, _limit, finish, title)


def dial_lines(panel: Panel) -> dict[str, list[Row]]:
    """The rows that differ only in their limit, from the lowest, under the name of what they share."""
    rows, lines = [row for row in of_last_checkpoints(panel) if _run(row).selected], defaultdict(list)
    for row in (row for row in rows if _limit(row) < 1):
        lines[_name(row, _LIMIT)].append(row)
    for line in lines.values():
        # With no limit, the encoder plays no part.
        shared = _name(line[0], _LIMIT, _ENCODER)
        line += [row for row in rows if _limit(row) == 1 and _name(row, _LIMIT, _ENCODER) == shared]
    return {name: sorted(line, key=_limit) for name, line in lines.items() if len(set(map(_limit, line))) > 1}


def _run(row: Row) -> Run:
    return max(row.runs, key=lambda run: run.selected)


def _limit(row: Row) -> float:
    """No cosine is above 1, so that stands for no limit."""
    limit = _run(row).options.get(_LIMIT)
    return 1 if limit is None else limit


def _name(row: Row, *without: str) -> str:
    options = _run(row).changed_options
    return with_options(row.method, {name: value for name, value in options.items() if name not in without})
