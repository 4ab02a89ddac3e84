"""Prints a study's folder as a Markdown table: python benchmarks/results/table.py FOLDER."""

import sys
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from icl_selectors.report.build import build_report
from icl_selectors.report.panels import Panel, Row
from icl_selectors.results.statistics import Difference, Stratum, paired_difference
from icl_selectors.results.study_state import read_state


def shown(difference: Difference, text: str) -> str:
    """Bold where the 95% interval leaves out zero."""
    low, high = difference.interval or (0, 0)
    return f"**{text}**" if low > 0 or high < 0 else text


def score(row: Row) -> str:
    against = f" ({shown(row.difference, f'{100 * row.difference.value:+.1f}')})" if row.difference else ""
    return f"{100 * row.score:.1f}{against}"


def mean_difference(pairs: list[tuple[Row, Row]]) -> str:
    """Every task weighs the same."""
    sides = [[Stratum(row.strata[0].scores, 1 / len(pairs)) for row in side] for side in zip(*pairs, strict=True)]
    mean = paired_difference(*sides)
    return "{} ({:+.1f} to {:+.1f})".format(shown(mean, f"{100 * mean.value:+.1f}"), *(100 * x for x in mean.interval))


def line(selector: str, panels: list[Panel]) -> list[tuple[str, str]]:
    cells, pairs = [("Selector", f"`{selector}`")], []
    for panel in panels:
        rows = {row.selector: row for row in panel.rows}
        row, baseline = rows.get(selector), rows[panel.baseline]
        cells.append((panel.task, score(row) if row else "–"))
        if baseline.against_vote and baseline.against_vote.gain:
            cells.append(("Vote", f"{100 * row.facts['vote_accuracy']:.1f}" if row else "–"))
        pairs += [(row, baseline)] if row else []
    cells.append(("Mean difference", "" if selector == panels[0].baseline else mean_difference(pairs)))
    return [*cells, ("Cost (s)", f"{fmean(row.facts['cold_seconds'] for row, _ in pairs):,.0f}")]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    study = read_state(folder).cells
    by_task = {panel.task: panel for panel in build_report([folder]).panels}
    panels = [by_task[task] for task in dict.fromkeys(cell.task for cell in study)]
    lines = [line(selector, panels) for selector in dict.fromkeys(cell.sampler for cell in study)]
    headers = [header for header, _ in lines[0]]
    print(tabulate([[text for _, text in one] for one in lines], headers, "github", disable_numparse=True))
