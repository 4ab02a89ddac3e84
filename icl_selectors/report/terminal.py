"""The report as plain text."""

import shutil
import sys
import textwrap

from tabulate import tabulate

from icl_selectors.core.escaping import visible
from icl_selectors.core.plural import counted
from icl_selectors.report import audit_tables, wording
from icl_selectors.report.build import Report
from icl_selectors.report.comparisons import order_verdict, shown_leads
from icl_selectors.report.panels import ModelOrder, Panel

_WIDTH = 100


def terminal_text(report: Report) -> str:
    panels = report.headline_panels
    tables = [block for panel in panels for block in (*_blocks(panel), *_audited(report, panel))]
    if (first := next((place for place, table in enumerate(tables) if "shots' vote" in table), None)) is not None:
        tables[first] = tables[first].replace("\n", f"\n{_wrapped(wording.VOTE)}\n", 1)
    notes = [_wrapped(note, "- ") for note in report.notes]
    blocks = [
        "\n".join(map(_wrapped, report.opening + [wording.WHAT_COUNTS] * (len(report.opening) > 1))),
        *tables,
        "\n".join(map(_wrapped, _legend(report))),
        "\n".join(["Before you quote these numbers:", *notes]) if notes else "",
        f"Methods:\n{visible(report.methods)}",  # on one line, to be pasted
    ]
    return "\n\n".join(filter(None, blocks))


def _legend(report: Report) -> list[str]:
    panels, legend = report.headline_panels, []
    if report.comparisons:
        legend.append(f"* p < 0.05 after Holm's correction for {counted(report.comparisons, 'paired comparison')}.")
    if any("vote_accuracy" in row.facts for panel in panels for row in panel.rows):
        legend.append("No LLM: % of docs that the shots alone get right (their majority label, or the nearest output).")
    if any(map(wording.vote_rows, panels)):
        legend += [f"{heading}: {wording.meanings()[heading]}" for heading in ("Gain", "Copy rate", "If vote wrong")]
    if any(panel.orders for panel in panels):
        legend.append("Between models, * is corrected for all their pairs, which model_differences.csv lists.")
        legend.append(f"Docs needed: {wording.meanings()['Docs needed']}")
    if report.audit:
        legend.append(audit_tables.method(report.audit))
    if hidden := len(report.panels) - len(panels):
        legend.append(f"summary.csv and report.html have {counted(hidden, 'more table')}.")
    return legend


def _wrapped(text: str, bullet: str = "") -> str:
    """To the width of a terminal. A pipe gets each sentence on one line, for grep."""
    if not sys.stdout.isatty():
        return bullet + visible(text)
    width = min(shutil.get_terminal_size().columns, _WIDTH)
    return textwrap.fill(
        bullet + visible(text), width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _blocks(panel: Panel) -> list[str]:
    scores = _table([wording.columns(row, panel) for row in panel.rows], "Model", "Selector")
    title = visible(f"{panel.task}: {wording.caption(panel)}")
    blocks = ["\n".join(filter(None, [title, scores, visible(wording.why_not_comparable(panel))]))]
    if votes := [cells for _, cells in wording.vote_rows(panel)]:
        blocks.append(f"{visible(panel.task)}: against the shots' vote\n{_table(votes, 'Model', 'Selector')}")
    return blocks + [_differences(order, panel) for order in panel.orders]


def _audited(report: Report, panel: Panel) -> list[str]:
    if not (report.audit and report.audit.of(panel)):
        return []
    title = visible(f"{panel.task}: audit of the shots, {panel.metric_label}")
    scores = _table(audit_tables.score_rows(report.audit, panel), "Model", "Selector")
    return ["\n".join([title, _wrapped(audit_tables.verdict(report.audit, panel)), scores])]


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
