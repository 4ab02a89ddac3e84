"""Prints MLSM's gains in docs/paper.md, beside the paper's: python benchmarks/paper/mlsm_gains.py FOLDER..."""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from table import percent
from tabulate import tabulate

from icl_selectors.report.build import build_report
from icl_selectors.report.panels import Panel
from icl_selectors.results.statistics import paired_difference
from icl_selectors.studies.reading import read_study

CLAIMS = {"paper-table1": "bert", "paper-table2": "bm25"}  # each table's baseline
SELECTORS = ("random", "bm25", "bert", "mlsm")


def lines(study: str, baseline: str, panels: list[Panel]) -> list[list[str]]:
    """One for each task that has run, and then their mean, in which each task counts the same."""
    published = read_study(study, {}).published
    found, theirs, tasks = [], [], []
    for panel in panels:
        if panel.task in published.tasks and panel.metric == published.tasks[panel.task].metric:
            tasks.append(rows := {row.selector: row for row in panel.rows})
            theirs.append(published.scores["mlsm"][panel.task] - published.scores[baseline][panel.task])
            gain = rows["mlsm"].minus(rows[baseline])
            scores = [f"{100 * rows[name].score:.1f}" for name in SELECTORS]
            found.append([f"`{panel.task}`", *scores, percent(gain.value, gain.interval, "+"), f"{theirs[-1]:+.1f}"])
    sides = ([replace(rows[name].strata[0], weight=1 / len(tasks)) for rows in tasks] for name in ("mlsm", baseline))
    mean = paired_difference(*sides)
    scores = [f"{100 * fmean(rows[name].score for rows in tasks):.1f}" for name in SELECTORS]
    return [
        *found,
        [f"Mean, over `{baseline}`", *scores, percent(mean.value, mean.interval, "+"), f"{fmean(theirs):+.1f}"],
    ]


if __name__ == "__main__":
    panels = build_report(list(map(Path, sys.argv[1:])), metrics=["all"]).panels
    rows = [line for claim in CLAIMS.items() for line in lines(*claim, panels)]
    headers = ["Task", *(f"`{name}`" for name in SELECTORS), "Gain", "Paper's gain"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
