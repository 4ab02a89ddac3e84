"""Score by training step, by shot count and by `max_similarity`, and the style of all our pictures."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, MaxNLocator
from more_itertools import map_reduce

from icl_selectors.report import wording
from icl_selectors.report.discovery import series_of
from icl_selectors.report.labels import short_labels, with_options
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.runs import Run

Drawing = Callable[[Axes], None]

# Okabe and Ito's colours, which readers with colour blindness can tell apart, then some of Tol's.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933")
NEUTRAL = "#6b7280"
_MARKERS = [("o", "●"), ("s", "■"), ("D", "◆"), ("^", "▲"), ("v", "▼"), ("P", "✚")]  # matplotlib's, and as text
_LIMIT, _ENCODER = "max_similarity", "similarity_encoder"
_STYLE = {
    "text.parse_math": False,  # a "$" in a name is text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "icl-selectors",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.prop_cycle": cycler(color=PALETTE),
}


def picture(drawing: Drawing, inches: tuple[float, float], file_format: str) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # A browser draws an SVG's text with its own fonts, and the CSV file beside a PNG has each name in full.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, file = Figure(figsize=inches, layout="constrained"), io.BytesIO()
        drawing(figure.add_subplot())
        figure.savefig(file, format=file_format, dpi=150, metadata={"Date": None})
    return file.getvalue()


@dataclass
class Plot:
    """The page sets the titles and the legend as text, and as many pictures side by side as fit."""

    pictures: dict[str, str]  # by title, SVG in base64
    legend: dict[str, str]  # each selector's marker
    colours: Mapping[str, str]


def plot_by_step(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    places = {row: row.runs[0].checkpoint for row in panel.rows}
    steps = {row: place.step for row, place in places.items() if place}
    if len(distinct := sorted(set(steps.values()))) < 2:
        return None
    least = distinct[0] or distinct[1]
    # Checkpoints that are saved at 1, 2, 4 and so on would crowd the left edge.
    logarithmic = median(distinct) < distinct[-1] / 10

    def finish(axes: Axes) -> None:
        if logarithmic:
            axes.set_xscale("symlog", linthresh=least)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("step")

    def title(row: Row) -> str:
        place = places[row]
        return f"{place and place.series}, {wording.shot_count(row.shots)}"

    return _draw(panel, list(steps), colours, steps.__getitem__, finish, title)


def plot_by_shots(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    rows = [row for row in _of_last_checkpoints(panel) if row.shots is not None]
    counts = sorted({row.shots or 0 for row in rows})
    if len(counts) < 2:
        return None

    def finish(axes: Axes) -> None:
        axes.set_xticks(counts)
        axes.set_xlabel("shots")

    def position(row: Row) -> float:
        """Selectors stand a little apart, or their intervals would hide each other."""
        selectors = list(dict.fromkeys(other.selector for other in rows if other.shots == row.shots))
        step = (counts[-1] - counts[0]) * min(0.025, 0.12 / len(selectors))
        return (row.shots or 0) + step * (selectors.index(row.selector) - (len(selectors) - 1) / 2)

    return _draw(panel, rows, colours, position, finish)


def plot_by_similarity(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    """How a selector's score falls as its shots are kept further from the doc."""
    if not (lines := similarity_lines(panel)):
        return None
    points = [replace(row, selector=name) for name, rows in lines.items() for row in rows]
    limits = sorted(set(map(_limit, points)))

    def finish(axes: Axes) -> None:
        axes.set_xticks(limits, ["none" if limit == 1 else f"{limit:g}" for limit in limits])
        axes.set_xlabel(_LIMIT)

    def title(row: Row) -> str:
        return f"{row.model}, {wording.shot_count(row.shots)}"

    own = {name: colours.get(name) or colours[rows[0].selector] for name, rows in lines.items()}
    return _draw(replace(panel, rows=points), points, own, _limit, finish, title)


def similarity_lines(panel: Panel) -> dict[str, list[Row]]:
    """The rows that differ only in their limit, from the lowest, under the name of what they share."""
    rows = [row for row in _of_last_checkpoints(panel) if _run(row).selected]
    lines = map_reduce((row for row in rows if _limit(row) < 1), lambda row: _name(row, _LIMIT))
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


def _of_last_checkpoints(panel: Panel) -> list[Row]:
    """Thirty checkpoints would make thirty plots."""
    earlier = {run.model for runs in series_of([row.runs[0] for row in panel.rows]).values() for run in runs[:-1]}
    return [row for row in panel.rows if row.model not in earlier]


def _draw(
    panel: Panel,
    rows: list[Row],
    colours: Mapping[str, str],
    position: Callable[[Row], float],
    finish: Drawing,
    title_of: Callable[[Row], str] = lambda row: row.model,
) -> Plot:
    """A picture for each title, all on one scale, with a line for each selector."""
    drawn = {row.selector for row in rows}
    markers = {name: marker for name, marker in zip(panel.selectors, cycle(_MARKERS)) if name in drawn}
    spans = {row: [end * panel.scale for end in row.interval or (row.score, row.score)] for row in rows}

    def lines(title: str, axes: Axes) -> None:
        axes.update_datalim([(0, end) for span in spans.values() for end in span], updatex=False)
        for selector, (marker, _) in markers.items():
            if line := [row for row in rows if (title_of(row), row.selector) == (title, selector)]:
                x, colour = [position(row) for row in line], colours[selector]
                axes.plot(x, [row.score * panel.scale for row in line], color=colour, marker=marker)
                lows, highs = zip(*(spans[row] for row in line), strict=True)
                axes.vlines(x, lows, highs, color=colour, alpha=0.4, linewidth=1.5)
        axes.grid(color="#eef0f3")
        axes.set_ylabel(panel.metric_label)
        finish(axes)

    pictures = {
        short: base64.b64encode(picture(partial(lines, title), (3.7, 2.5), "svg")).decode()
        for title, short in short_labels(map(title_of, rows)).items()
    }
    return Plot(pictures, {name: symbol for name, (_, symbol) in markers.items()}, colours)
