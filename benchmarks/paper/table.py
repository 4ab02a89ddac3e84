"""Prints the scores of docs/paper.md from the study's folders: python benchmarks/paper/table.py FOLDER..."""

import json
import sys
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from icl_selectors.report.build import build_report
from icl_selectors.report.panels import Row
from icl_selectors.results.study_state import CELLS_FOLDER, read_state


def percent(value: float, interval: tuple[float, float], sign: str = "") -> str:
    return "{0:{3}.1f} ({1:{3}.1f} to {2:{3}.1f})".format(*(100 * one for one in (value, *interval)), sign)


def shots(sample: dict) -> list[list[str]]:
    """Each one's question and program, with the best last."""
    return [line.split("\t") for line in sample["arguments"]["gen_args_0"]["arg_0"].split("\n")[:-1]]


def line(row: Row, bert: Row, samples: list[dict], twinned: set[int]) -> dict[str, str]:
    gap = row.minus(bert)
    programs = [[program for _, program in shots(one)] for one in samples]
    shares = {
        "With a twin": [one["exact_match"] for one in samples if one["doc_id"] in twinned],
        "Without": [one["exact_match"] for one in samples if one["doc_id"] not in twinned],
        "Best shot": [own[-1] == one["target"] for one, own in zip(samples, programs, strict=True)],
        "Any shot": [one["target"] in own for one, own in zip(samples, programs, strict=True)],
    }
    cells = {
        "Selector": f"`{row.selector}`",
        "Ours": percent(row.score, row.interval),
        "From `bert`": "" if row is bert else percent(gap.value, gap.interval, "+"),
    }
    return cells | {name: f"{100 * fmean(values):.1f}" for name, values in shares.items()}


if __name__ == "__main__":
    folders = list(map(Path, sys.argv[1:]))
    samples = {
        cell.sampler: list(map(json.loads, file.read_text("utf-8").splitlines()))
        for folder in folders
        for cell in read_state(folder).cells
        if cell.status == "done"
        for file in (folder / CELLS_FOLDER / cell.folder).glob("samples_*.jsonl")
    }
    docs = [one for own in samples.values() for one in own]
    twinned = {one["doc_id"] for one in docs if one["doc"]["question"] in dict(shots(one))}
    rows = {row.selector: row for row in build_report(folders).panels[0].rows}
    lines = [line(rows[name], rows["bert"], own, twinned) for name, own in samples.items()]
    print(tabulate(lines, "keys", "github", disable_numparse=True))
