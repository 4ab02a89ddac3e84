"""Packs a panel's docs for the page.

The browser unpacks a small index when the docs are first shown, and one block of docs for each page it turns. Base64
also means that no text of a dataset is ever parsed as HTML.
"""

import base64
import gzip
import json
import math
from dataclasses import dataclass

from icl_selectors.report.panels import Panel
from icl_selectors.report.samples import Doc, TextTable

DOCS_PER_BLOCK = 100


@dataclass
class PackedDocs:
    index: str
    pool: str
    blocks: list[str]


def pack_docs(panel: Panel, texts: TextTable) -> PackedDocs | None:
    if panel.members:
        return None
    columns, docs_by_column = [], []
    for row in panel.rows:
        run = row.runs[0]
        if run.samples and panel.filter in run.samples.by_filter:
            seed = run.seeds[0] if len(row.runs) > 1 else None
            votes = "vote_accuracy" in row.facts
            columns.append(
                {"model": row.model, "selector": row.selector, "shots": row.shots, "seed": seed, "votes": votes}
            )
            docs_by_column.append(run.samples.by_filter[panel.filter])
    if not columns:
        return None
    # Where a run's score is not their mean, per-doc numbers are not on its scale and are not shown.
    scored = all(row.strata for row in panel.rows if row.runs[0].samples)
    # A plain run knows only the doc's raw fields, so prefer a selector's query.
    described = next((docs for docs in docs_by_column if docs[0].shots), docs_by_column[0])
    index = {
        "columns": columns,
        "docsPerBlock": DOCS_PER_BLOCK,
        "isProportion": panel.is_proportion,
        "ids": [doc.id for doc in described],
        "queries": [doc.query for doc in described],
        "scores": [[doc.metrics[panel.metric] for doc in docs] for docs in docs_by_column] if scored else None,
    }
    pool: dict[int, int] = {}
    blocks = []
    for start in range(0, len(described), DOCS_PER_BLOCK):
        side_by_side = zip(*(docs[start : start + DOCS_PER_BLOCK] for docs in docs_by_column), strict=True)
        block = [
            {"target": same[0].target, "runs": [_outcome(doc, same[0], panel.metric, pool) for doc in same]}
            for same in side_by_side
        ]
        blocks.append(_pack(block))
    return PackedDocs(_pack(index), _pack([texts.rows[number] for number in pool]), blocks)


def _outcome(doc: Doc, first: Doc, metric: str, pool: dict[int, int]) -> dict[str, object]:
    outcome: dict[str, object] = {"answer": doc.answer_by_length if metric == "acc_norm" else doc.answer}
    if doc.target != first.target:  # as with labels=abstract
        outcome["target"] = doc.target
    if shots := doc.shots:
        outcome |= {
            "shots": [pool.setdefault(number, len(pool)) for number in shots.rows],
            "scores": [round(score, 3) if math.isfinite(score) else None for score in shots.scores],
            "vote": shots.vote,
            "voteCorrect": shots.vote_correct,
            "twins": shots.twins,
            "trimmed": shots.trimmed,
        }
    return outcome


def _pack(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=5, mtime=0)).decode()
