"""Selectors down and tasks across, as papers print results."""

from dataclasses import dataclass

from icl_selectors.report.panels import Panel, Row


@dataclass
class OverviewScore:
    panel: Panel
    row: Row
    best: bool


@dataclass
class Block:
    """One model at one shot count."""

    model: str
    shots: int | None
    lines: dict[str, list[OverviewScore | None]]  # by selector, with one place for each panel


def tally(line: list[OverviewScore | None]) -> dict[str, int]:
    """On how many tasks a selector is the best, and significantly better or worse than the baseline."""
    entries = [entry for entry in line if entry and not entry.panel.members]
    verdicts = [verdict(entry.row, entry.panel) for entry in entries]
    return {"best": sum(entry.best for entry in entries)} | {word: verdicts.count(word) for word in ("better", "worse")}


def verdict(row: Row, panel: Panel) -> str:
    """Against the baseline: "better", "worse", or "" if it may be chance."""
    if not (row.difference and row.difference.significant):
        return ""
    return "better" if (row.difference.value > 0) == panel.higher_is_better else "worse"


def overview(panels: list[Panel]) -> list[Block]:
    blocks: dict[tuple[str, int | None], Block] = {}
    for column, panel in enumerate(panels):
        for row in panel.rows:
            block = blocks.setdefault((row.model, row.shots), Block(row.model, row.shots, {}))
            line = block.lines.setdefault(row.selector, [None] * len(panels))
            line[column] = OverviewScore(panel, row, panel.is_best(row))
    return list(blocks.values())
