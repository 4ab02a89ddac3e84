"""table.tex, for a paper. It needs the booktabs package."""

from itertools import groupby

from icl_selectors.core.escaping import visible
from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.build import Report
from icl_selectors.report.comparisons import shown_leads
from icl_selectors.report.overview import OverviewScore, overview
from icl_selectors.report.panels import ModelOrder, Panel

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
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{l{'r' * len(panels)}}}",
        r"\toprule",
        _line("", [escape(panel.task) for panel in panels]),
        _line("Selector", [escape(panel.metric_label) for panel in panels]),
    ]
    for block in overview(panels):
        heading = escape(f"{block.model}, {wording.shot_count(block.shots)}")
        lines += [r"\midrule", rf"\multicolumn{{{len(panels) + 1}}}{{l}}{{\textit{{{heading}}}}} \\"]
        for selector, entries in block.lines.items():
            lines.append(_line(escape(selector), [_score(entry) if entry else "--" for entry in entries]))
            published = [wording.published(entry.row, entry.panel) if entry else "" for entry in entries]
            if any(published):
                lines.append(_line(r"\quad paper", published))
    lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{_caption(report)}}}", r"\end{table}"]
    orders = [(order, panel) for panel in panels for order in panel.orders]
    lines += [line for order, panel in orders[:_MOST_TABLES] for line in _differences(order, panel)]
    if rest := orders[_MOST_TABLES:]:
        lines.append(f"% model_differences.csv has {counted(len(rest), 'more table')}.")
    return "\n".join(lines) + "\n"


def _differences(order: ModelOrder, panel: Panel) -> list[str]:
    lines = ["", r"\begin{table}", r"\centering", r"\begin{tabular}{llrrr}", r"\toprule"]
    lines.append(_line("Model", ["Other model", "Difference", r"95\% interval", "Docs needed"]))
    for selector, leads in groupby(shown_leads(order), key=lambda pair: pair[0]):
        lines += [r"\midrule", rf"\multicolumn{{5}}{{l}}{{\textit{{{escape(selector)}}}}} \\"]
        for _, lead in leads:
            cells = wording.lead_columns(lead, panel)
            numbers = [cells["Diff"].replace("*", "$^{*}$"), cells["Diff CI"], cells["Docs needed"]]
            lines.append(_line(escape(lead.ahead), [escape(lead.behind), *numbers]))
    caption = escape(
        f"Paired differences between models on {panel.task} ({panel.metric_label}, {counted(panel.docs, 'doc')}, "
        f"{wording.shot_count(order.shots)}). "
    )
    caption += (
        r"$^{*}$: $p < 0.05$ after Holm's correction for all pairs of models. "
        r"Docs needed: to separate a pair with 80\% power, if its difference holds."
    )
    return [*lines, r"\bottomrule", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"]


def escape(text: str) -> str:
    return visible(text).translate(_ESCAPES)


def _line(label: str, cells: list[str]) -> str:
    return " & ".join([label, *cells]) + r" \\"


def _score(entry: OverviewScore) -> str:
    row, panel = entry.row, entry.panel
    text = wording.number(row.score, panel)
    if entry.best:
        text = rf"\textbf{{{text}}}"
    if row.difference and row.difference.significant:
        text += "$^{*}$"
    return text + (rf" {{\scriptsize {wording.interval(row.interval, panel)}}}" if row.interval else "")


def _caption(report: Report) -> str:
    panels = report.headline_panels
    caption = escape(f"{report.title}. Scores with 95% intervals; the best is in bold.")
    if baselines := dict.fromkeys(p.baseline for p in panels if p.baseline and any(r.difference for r in p.rows)):
        caption += (
            f" $^{{*}}$: differs from {escape(' or '.join(baselines))} in a paired test, "
            f"$p < 0.05$ after Holm's correction for {counted(report.comparisons, 'comparison')}."
        )
    if any(row.not_comparable for panel in panels for row in panel.rows):
        caption += " Paper values in parentheses were measured in another setting."
    return caption
