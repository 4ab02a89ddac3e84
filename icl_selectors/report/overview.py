"""Selectors down and tasks across, as papers print results."""

from dataclasses import dataclass

from icl_selectors.report.panels import Panel, Row


@dataclass
class Entry:
    panel: Panel
    row: Row
    best: bool


@dataclass
class Block:
    """One model at one shot count."""

    model: str
    shots: int | None
    lines: dict[str, list[Entry | None]]  # by selector, with one place for each panel


def overview(panels: list[Panel]) -> list[Block]:
    blocks: dict[tuple[str, int | None], Block] = {}
    for column, panel in enumerate(panels):
        best_of = max if panel.higher_is_better else min
        for row in panel.rows:
            rivals = [other.score for other in panel.rows if (other.model, other.shots) == (row.model, row.shots)]
            block = blocks.setdefault((row.model, row.shots), Block(row.model, row.shots, {}))
            line = block.lines.setdefault(row.selector, [None] * len(panels))
            line[column] = Entry(panel, row, best=len(set(rivals)) > 1 and row.score == best_of(rivals))
    return list(blocks.values())
