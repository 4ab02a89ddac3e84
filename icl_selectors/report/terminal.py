"""The report as plain text."""

from tabulate import tabulate

from icl_selectors.core.escaping import visible
from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.build import Report
from icl_selectors.report.comparisons import order_verdict, shown_leads
from icl_selectors.report.panels import ModelOrder, Panel


def terminal_text(report: Report) -> str:
    panels = report.headline_panels
    blocks = [block for panel in panels for block in _blocks(panel)]
    legend = []
    if report.comparisons:
        legend.append(f"* p < 0.05 after Holm's correction for {counted(report.comparisons, 'paired comparison')}.")
    if any("vote_accuracy" in row.facts for panel in panels for row in panel.rows):
        legend.append("No LLM: % of docs that the shots alone get right (their majority label, or the nearest output).")
    if any(map(wording.vote_rows, panels)):
        legend.append("Copy rate: % of answers that equal the vote. If vote wrong: % right where it is wrong.")
    if any(panel.orders for panel in panels):
        legend.append(
            "Between models, * is corrected for all their pairs, which model_differences.csv lists. "
            "Docs needed: to separate a pair 4 times in 5, if its difference holds."
        )
    if hidden := len(report.panels) - len(panels):
        legend.append(f"summary.csv and report.html have {counted(hidden, 'more table')}.")
    blocks.append("\n".join([*legend, *(f"Note: {visible(note)}" for note in report.notes)]))
    return "\n\n".join(filter(None, blocks))


def _blocks(panel: Panel) -> list[str]:
    scores = _table([wording.columns(row, panel) for row in panel.rows], "Model", "Selector")
    title = visible(f"{panel.task}: {wording.caption(panel)}")
    blocks = ["\n".join(filter(None, [title, scores, visible(wording.why_not_comparable(panel))]))]
    if votes := [cells for _, cells in wording.vote_rows(panel)]:
        blocks.append(f"{visible(panel.task)}: against the shots' vote\n{_table(votes, 'Model', 'Selector')}")
    return blocks + [_differences(order, panel) for order in panel.orders]


def _differences(order: ModelOrder, panel: Panel) -> str:
    rows = [
        {"Selector": selector, "Models": f"{lead.ahead} - {lead.behind}", **wording.lead_columns(lead, panel)}
        for selector, lead in shown_leads(order)
    ]
    title = f"{panel.task}: differences between models, {wording.shot_count(order.shots)}"
    return "\n".join([visible(title), _table(rows, "Selector", "Models"), visible(order_verdict(order))])


def _table(rows: list[dict[str, str]], section: str, name: str) -> str:
    """The column `section` heads its rows: as a column, long Hub names push the table off the screen."""
    headings = [heading for heading in wording.used_headings(rows) if heading not in (section, name)]
    body: list[list[str]] = [[name, *headings]]  # as a row, since tabulate pads real headings
    for title in dict.fromkeys(row[section] for row in rows):
        body.append([visible(title)])
        body += [["  " + visible(row[name]), *map(row.__getitem__, headings)] for row in rows if row[section] == title]
    alignment = ["left", *["right"] * len(headings)]
    return str(tabulate(body, (), "plain", disable_numparse=True, colalign=alignment, preserve_whitespace=True))
