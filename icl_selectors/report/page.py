"""report.html: one file, with nothing to fetch."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle

import jinja2

from icl_selectors.core.record import STOCK
from icl_selectors.report import wording
from icl_selectors.report.build import Report
from icl_selectors.report.columns import COLUMNS
from icl_selectors.report.comparisons import order_verdict, shown_leads
from icl_selectors.report.documents import pack_docs
from icl_selectors.report.labels import ZERO_SHOT
from icl_selectors.report.overview import overview, tally, verdict
from icl_selectors.report.panels import Panel, Row
from icl_selectors.report.plots import NEUTRAL, PALETTE, Plot, plot_by_cost, plot_by_shots


@dataclass
class Axis:
    """The scale that the bars in a panel's table share."""

    low: float
    high: float
    shows_vote: bool

    def percent(self, value: float) -> str:
        return f"{4 + 92 * (value - self.low) / ((self.high - self.low) or 1):.1f}%"


def html_page(report: Report) -> str:
    assets = files(__package__) / "assets"
    style, *scripts = ((assets / name).read_text(encoding="utf-8") for name in ("report.css", "docs.js", "links.js"))
    script = "\n".join(scripts)
    colours = _colours(report.panels)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.j2").render(
        report=report,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        colours=colours,
        wording=wording,
        recorded={column.heading: column.meaning for column in COLUMNS},
        overview=overview,
        order_verdict=order_verdict,
        shown_leads=shown_leads,
        tally=tally,
        verdict=verdict,
        axis_of=_axis,
        table_of=_table,
        plots_of=lambda panel: _plots(panel, colours),
        docs_of=lambda panel: pack_docs(panel, report.texts),
    )


def _colours(panels: list[Panel]) -> dict[str, str]:
    selectors, palette = dict.fromkeys(name for panel in panels for name in panel.selectors), cycle(PALETTE)
    greys = {ZERO_SHOT: "#111827", STOCK: "#a8a29e", "random": NEUTRAL}
    return {name: greys.get(name) or next(palette) for name in selectors}


def _table(panel: Panel) -> tuple[list[str], list[tuple[Row, dict[str, str]]]]:
    rows = [(row, wording.columns(row, panel)) for row in panel.rows]
    return wording.used_headings([cells for _, cells in rows]), rows


def _axis(panel: Panel) -> Axis:
    # The vote is an accuracy, so beside BLEU or F1 its place on the bar would mean nothing.
    shows_vote = panel.is_proportion and set(panel.metric.split("+")) <= {"acc", "acc_norm", "exact_match"}
    values = [value for row in panel.rows for value in (row.score, *(row.interval or ()))]
    if shows_vote:
        values += [row.facts["vote_accuracy"] for row in panel.rows if "vote_accuracy" in row.facts]
    return Axis(min(values), max(values), shows_vote)


def _plots(panel: Panel, colours: dict[str, str]) -> dict[str, Plot]:
    plots = {"Score by shot count": plot_by_shots(panel, colours), "Score by cost": plot_by_cost(panel, colours)}
    return {title: plot for title, plot in plots.items() if plot}
