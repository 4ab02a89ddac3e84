"""table.tex, for a paper. It needs the booktabs package."""

import re
from collections.abc import Mapping
from itertools import groupby

from icl_selectors.core.escaping import visible
from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.build import Report
from icl_selectors.report.comparisons import shown_leads
from icl_selectors.report.labels import short_labels
from icl_selectors.report.methods import versions
from icl_selectors.report.overview import overview
from icl_selectors.report.panels import ModelOrder, Panel, Row

_MOST_TABLES = 15  # LaTeX stops at too many floats in a row
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, these would be read as part of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)


def latex_table(report: Report) -> str:
    panels = report.headline_panels
    rows = [row for panel in panels for row in panel.rows]
    short = short_labels(row.model for row in rows) | short_labels(row.selector for row in rows)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {visible(label)} is {visible(name)}." for name, label in short.items() if label != name),
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{l{'r' * len(panels)}}}",
        r"\toprule",
        _line("", [escape(panel.task) for panel in panels]),
        _line("Selector", [escape(panel.metric_label) for panel in panels]),
    ]
    table = overview(panels, section="model and shots", line="selector", heading="", column="task")
    for (_, (model, shots)), section in table.sections.items():
        heading = escape(f"{short[model]}, {shots}")
        lines += [r"\midrule", rf"\multicolumn{{{len(panels) + 1}}}{{l}}{{\textit{{{heading}}}}} \\"]
        for (_, selector), line in section.items():
            lines.append(_line(escape(short[selector]), [_score(*scored) if scored else "--" for scored in line]))
            published = [wording.published(scored[1], scored[0]) if scored else "" for scored in line]
            if any(published):
                lines.append(_line(r"\quad paper", published))
    lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{_caption(report, short)}}}"]
    lines += [r"\label{tab:scores}", r"\end{table}"]
    orders = [(order, panel) for panel in panels for order in panel.orders]
    lines += [line for order, panel in orders[:_MOST_TABLES] for line in _differences(order, panel, short)]
    if rest := orders[_MOST_TABLES:]:
        lines.append(f"% model_differences.csv has {counted(len(rest), 'more table')}.")
    return "\n".join([*lines, "", "% Methods:", f"% {escape(report.methods)}", ""])


def _differences(order: ModelOrder, panel: Panel, short: Mapping[str, str]) -> list[str]:
    lines = ["", r"\begin{table}", r"\centering", r"\begin{tabular}{llrrr}", r"\toprule"]
    lines.append(_line("Model", ["Other model", "Difference", r"95\% interval", "Docs needed"]))
    for selector, leads in groupby(shown_leads(order), key=lambda pair: pair[0]):
        lines += [r"\midrule", rf"\multicolumn{{5}}{{l}}{{\textit{{{escape(short[selector])}}}}} \\"]
        for _, lead in leads:
            cells = wording.lead_columns(lead, panel)
            numbers = [cells["Diff"].replace("*", "$^{*}$"), cells["Diff CI"], cells["Docs needed"]]
            lines.append(_line(escape(short[lead.ahead]), [escape(short[lead.behind]), *numbers]))
    caption = escape(
        f"Paired differences between models on {panel.task} ({panel.metric_label}, {counted(panel.docs, 'doc')}, "
        f"{wording.shot_count(order.shots)}). "
    )
    caption += (
        r"$^{*}$: $p < 0.05$ after Holm's correction for all pairs of models. "
        r"Docs needed: to separate a pair with 80\% power, if its difference holds."
    )
    label = re.sub(r"[^A-Za-z0-9]+", "-", f"{panel.task} {panel.metric_label} {wording.shots(order.shots)}")
    lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{caption}}}", rf"\label{{tab:models-{label}}}"]
    return [*lines, r"\end{table}"]


def escape(text: str) -> str:
    return visible(text).translate(_ESCAPES)


def _line(label: str, cells: list[str]) -> str:
    return " & ".join([label, *cells]) + r" \\"


def _score(panel: Panel, row: Row) -> str:
    text = wording.number(row.score, panel)
    if panel.is_best(row):
        text = rf"\textbf{{{text}}}"
    if row.difference and row.difference.significant:
        text += "$^{*}$"
    return text + (rf" {{\scriptsize {wording.interval(row.interval, panel)}}}" if row.interval else "")


def _caption(report: Report, short: Mapping[str, str]) -> str:
    panels = report.headline_panels
    caption = escape(f"{report.title}. Scores with 95% intervals.")
    if baselines := dict.fromkeys(short[name] for panel in panels for name in panel.baselines):
        caption += (
            f" $^{{*}}$: differs from {escape(' or '.join(baselines))} in a paired test, "
            f"$p < 0.05$ after Holm's correction for {counted(report.comparisons, 'comparison')}."
        )
    if any(panel.is_best(row) for panel in panels for row in panel.rows):
        caption += " Bold: a model's highest score, unless its lead over the baseline may be chance."
    if any(row.not_comparable for panel in panels for row in panel.rows):
        caption += " Paper values in parentheses were measured in another setting."
    return f"{caption} Run with {escape(versions(report.panels))}."
