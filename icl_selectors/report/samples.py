"""Reads one of lm-eval's samples files, keeping only what the report shows."""

import hashlib
import json
import math
import sys
from array import array
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icl_selectors.core.answers import read_answer, read_golds
from icl_selectors.core.copying import Ballot, read_ballot

SHOWN_CHARACTERS = 2000


class TextTable:
    """Numbers each distinct shot, since a pool row recurs in thousands of prompts."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, str, str]] = []
        self._numbers: dict[tuple[int, str, str], int] = {}

    def number(self, row: tuple[int, str, str]) -> int:
        if row not in self._numbers:
            self._numbers[row] = len(self.rows)
            self.rows.append((row[0], shorten(row[1]), shorten(row[2])))
        return self._numbers[row]


@dataclass(slots=True)
class Shots:
    rows: array  # numbers in the TextTable, in prompt order
    scores: array
    twins: int
    trimmed: int
    vote: str | None
    vote_correct: bool
    has_own_answer: bool | None


@dataclass(slots=True)
class Doc:
    id: int
    hash: str
    query: str
    target: str
    answer: str
    answer_by_length: str  # the choice that acc_norm counts
    golds: tuple[str, ...]
    choices: tuple[str, ...]
    empty: bool  # the model was to write an answer, and wrote none
    metrics: dict[str, float]
    shots: Shots | None
    ballot: Ballot | None


@dataclass
class Samples:
    by_filter: dict[str, list[Doc]]  # each in the order of doc ids
    docs_digest: str

    def scores(self, metric: str, filter_name: str) -> np.ndarray | None:
        """None unless every doc has one number: corpus BLEU and F1 log pairs instead."""
        docs = self.by_filter.get(filter_name, [])
        scores = np.array([doc.metrics.get(metric, math.nan) for doc in docs])
        return scores if docs and np.isfinite(scores).all() else None


def read_samples(path: Path, texts: TextTable) -> Samples:
    by_filter: dict[str, dict[int, Doc]] = defaultdict(dict)
    with path.open(encoding="utf-8-sig") as lines:
        for line in filter(str.strip, lines):
            sample = json.loads(line)
            # Keyed by id, because data-parallel runs log docs rank by rank.
            by_filter[sample.get("filter", "none")][sample["doc_id"]] = _doc(sample, texts)
    ordered = {name: [docs[doc_id] for doc_id in sorted(docs)] for name, docs in by_filter.items()}
    identities = [(doc.id, doc.hash) for doc in next(iter(ordered.values()), [])]
    return Samples(ordered, hashlib.sha256(json.dumps(identities).encode()).hexdigest())


def shorten(text: object) -> str:
    """Keeps both ends of a long text: the question is often at its end."""
    whole, half = str(text), SHOWN_CHARACTERS // 2
    return whole if len(whole) <= SHOWN_CHARACTERS else f"{whole[:half]} […] {whole[-half:]}"


def _doc(sample: dict[str, Any], texts: TextTable) -> Doc:
    details = sample.get("fewshot_details")
    target = str(sample["target"])
    answer = read_answer(sample)
    if target.isdecimal() and int(target) < len(answer.choices):
        target = answer.choices[int(target)]
    return Doc(
        id=sample["doc_id"],
        hash=sample["doc_hash"],
        query=shorten(details["query"] if details else json.dumps(sample["doc"], ensure_ascii=False)),
        target=shorten(target),
        answer=shorten(answer.text),
        answer_by_length=shorten(answer.text_by_length),
        # Interned, since every run of the task has the same.
        golds=tuple(sys.intern(shorten(gold)) for gold in read_golds(sample, answer)),
        choices=tuple(map(sys.intern, answer.choices)),
        # Before the task's filter, which may put a word of its own in the place of nothing.
        empty=answer.generated and not any(str(text).strip() for text in sample.get("resps", [[answer.text]])[0]),
        metrics={name: float(sample[name]) for name in sample["metrics"] if isinstance(sample[name], int | float)},
        shots=_shots(sample["fewshot"], details, texts) if details else None,
        ballot=read_ballot(sample, answer),
    )


def _shots(fewshot: dict[str, Any], details: dict[str, Any], texts: TextTable) -> Shots:
    rows = zip(fewshot["ids"], details["inputs"], details["outputs"], strict=True)
    return Shots(
        rows=array("i", map(texts.number, rows)),
        scores=array("f", [math.nan if score is None else score for score in fewshot["scores"]]),
        twins=details["twins"],
        trimmed=details["trimmed"],
        vote=None if details["vote"] is None else shorten(details["vote"]),
        vote_correct=bool(details["vote_correct"]),
        has_own_answer=details.get("answer_in_shots"),
    )
