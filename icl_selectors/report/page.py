"""report.html: one file, with nothing to fetch."""

import base64
import hashlib
import re
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle

import jinja2

from icl_selectors.core.record import STOCK
from icl_selectors.report import audit_tables, wording
from icl_selectors.report.build import Report
from icl_selectors.report.comparisons import order_verdict, shown_leads
from icl_selectors.report.dial import plot_by_similarity
from icl_selectors.report.documents import pack_docs
from icl_selectors.report.labels import ZERO_SHOT, short_labels
from icl_selectors.report.overview import Overview, overview
from icl_selectors.report.panels import Panel
from icl_selectors.report.plots import NEUTRAL, PALETTE, Plot, plot_by_cost, plot_by_shots, plot_by_step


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
    colours, rows = _colours(report.panels), [row for panel in report.panels for row in panel.rows]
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
        audit_tables=audit_tables,
        shown=[],  # the template adds the headings that it uses, to explain them at the end
        meanings=wording.meanings()
        | {"Paper": f"From {report.published_source}. In parentheses where it is not comparable."},
        overview=_overview(report),
        short=short_labels(row.model for row in rows) | short_labels(row.selector for row in rows),
        words_of=re.compile(r"[^\s/,(]*[/,(]+|[^\s/,(]+|\s+").findall,
        order_verdict=order_verdict,
        shown_leads=shown_leads,
        axis_of=_axis,
        plots_of=lambda panel, is_headline: _plots(panel, colours, is_headline),
        docs_of=lambda panel: pack_docs(panel, report.texts),
    )


def _colours(panels: list[Panel]) -> dict[str, str]:
    selectors, palette = dict.fromkeys(name for panel in panels for name in panel.selectors), cycle(PALETTE)
    greys = {ZERO_SHOT: "#111827", STOCK: "#a8a29e", "random": NEUTRAL}
    return {name: greys.get(name) or next(palette) for name in selectors}


def _overview(report: Report) -> Overview | None:
    """Models stand next to each other, and of tasks and selectors, whichever there are many of go down the page."""
    panels = report.panels
    several_models = len({model for panel in panels for model in panel.models}) > 1
    if report.is_large and several_models:
        return overview(panels, section="", line="task", heading="selector and shots", column="model")
    if report.is_large:
        return overview(panels, section="", line="task", heading="shots", column="selector")
    if several_models:
        return overview(panels, section="task", line="model", heading="shots", column="selector")
    return overview(panels, section="shots", line="selector", heading="", column="task") if len(panels) > 1 else None


def _axis(panel: Panel) -> Axis:
    # The vote is an accuracy, so beside BLEU or F1 its place on the bar would mean nothing.
    shows_vote = panel.is_proportion and set(panel.metric.split("+")) <= {"acc", "acc_norm", "exact_match"}
    values = [value for row in panel.rows for value in (row.score, *(row.interval or ()))]
    if shows_vote:
        values += [row.facts["vote_accuracy"] for row in panel.rows if "vote_accuracy" in row.facts]
    return Axis(min(values), max(values), shows_vote)


def _plots(panel: Panel, colours: dict[str, str], is_headline: bool) -> dict[str, Plot]:
    plots = {"Score by step": plot_by_step(panel, colours)}
    if is_headline:
        plots |= {"Score by shot count": plot_by_shots(panel, colours), "Score by cost": plot_by_cost(panel, colours)}
        plots["Score by max_similarity"] = plot_by_similarity(panel, colours)
    return {title: plot for title, plot in plots.items() if plot}
