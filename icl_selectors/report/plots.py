"""Score by training step, by shot count and by the cost of selecting, as SVG."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.checkpoints import series_of
from icl_selectors.report.labels import short_labels
from icl_selectors.report.panels import Panel, Row

# Okabe and Ito's colours, which readers with colour blindness can tell apart, then some of Tol's.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933")
NEUTRAL = "#6b7280"
_MARKERS = [("o", "●"), ("s", "■"), ("D", "◆"), ("^", "▲"), ("v", "▼"), ("P", "✚")]  # matplotlib's, and as text
_AXES_ACROSS = 3
_TITLE_WIDTH = 36  # characters
_LEAST_SECONDS = 0.01  # a log axis has no zero
_STYLE = {
    "text.parse_math": False,  # a "$" in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "icl-selectors",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "grid.color": "#eef0f3",
}


@dataclass
class Plot:
    """The page writes the legend as text, which wraps where one in the picture would be cut off or shrink with it."""

    svg_in_base64: str
    legend: dict[str, str]  # each selector's marker
    colours: Mapping[str, str]
    width: int  # pixels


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

    return draw(panel, list(steps), colours, steps.__getitem__, finish, title)


def plot_by_shots(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    rows = [row for row in of_last_checkpoints(panel) if row.shots is not None]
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

    return draw(panel, rows, colours, position, finish)


def plot_by_cost(panel: Panel, colours: Mapping[str, str]) -> Plot | None:
    costed = [row for row in of_last_checkpoints(panel) if "cold_seconds" in row.facts]
    most_shots = max((row.shots or 0 for row in costed), default=0)
    rows = [row for row in costed if (row.shots or 0) == most_shots]
    if len({row.selector for row in rows}) < 2:
        return None

    def finish(axes: Axes) -> None:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(NullLocator())
        low, high = axes.get_xlim()
        axes.set_xlim(low / 3.2, high * 3.2)  # at least a decade, so that there is a tick to read
        axes.set_xlabel(f"seconds to select {counted(most_shots, 'shot') if most_shots else 'the shots'}, empty cache")

    return draw(panel, rows, colours, lambda row: max(row.facts["cold_seconds"], _LEAST_SECONDS), finish)


def of_last_checkpoints(panel: Panel) -> list[Row]:
    """Thirty checkpoints would make thirty plots."""
    earlier = {run.model for runs in series_of([row.runs[0] for row in panel.rows]).values() for run in runs[:-1]}
    return [row for row in panel.rows if row.model not in earlier]


def draw(
    panel: Panel,
    rows: list[Row],
    colours: Mapping[str, str],
    position: Callable[[Row], float],
    finish: Callable[[Axes], None],
    title_of: Callable[[Row], str] = lambda row: row.model,
) -> Plot:
    """Axes for each title, with a line for each selector."""
    titles = list(dict.fromkeys(map(title_of, rows)))
    across, down = min(len(titles), _AXES_ACROSS), -(-len(titles) // _AXES_ACROSS)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        figure = Figure(figsize=((2.9 if across > 1 else 4.2) * across + 0.4, 2.7 * down), layout="constrained")
        legend, first, short = {}, None, short_labels(titles)
        for place, title in enumerate(titles, 1):
            axes = figure.add_subplot(down, across, place, sharey=first)
            first = first or axes
            for number, selector in enumerate(panel.selectors):
                if line := [row for row in rows if (title_of(row), row.selector) == (title, selector)]:
                    x, colour = [position(row) for row in line], colours[selector]
                    y = [row.score * panel.scale for row in line]
                    marker, legend[selector] = _MARKERS[number % len(_MARKERS)]
                    axes.plot(x, y, color=colour, marker=marker)
                    low, high = zip(*(row.interval or (row.score, row.score) for row in line), strict=True)
                    bottoms, tops = ([end * panel.scale for end in side] for side in (low, high))
                    axes.vlines(x, bottoms, tops, color=colour, alpha=0.4, linewidth=1.5)
            axes.set_title(textwrap.fill(short[title], _TITLE_WIDTH, max_lines=3, break_on_hyphens=False), fontsize=9)
            if (place - 1) % across == 0:
                axes.set_ylabel(panel.metric_label)
            finish(axes)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(base64.b64encode(svg.getvalue().encode()).decode(), legend, colours, round(96 * figure.get_figwidth()))
