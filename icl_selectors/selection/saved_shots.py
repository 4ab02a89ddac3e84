"""Reads the shots that a run logged with `--log_samples`, or that `icl-select pick --export` wrote."""

import glob
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from icl_selectors.core.record import Record
from icl_selectors.errors import NoEffectError, SelectorError, brief

EXPORT_FORMAT = 1
_STAMPED = re.compile(r"(.*)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?")


class SavedStockError(NoEffectError):
    """lm-eval drew this task's shots in the saved run, and draws the same ones from these settings."""

    def __init__(self, path: Path, sampler: str | None, shots: int, seed: int | None) -> None:
        super().__init__(f"lm-eval drew its {shots} shots in {path}, and does so again.")
        self.sampler, self.shots, self.seed = sampler, shots, seed


class SavedDoc(BaseModel):
    """Its lists are in prompt order."""

    doc_id: int | None
    query: str
    ids: list[int]
    scores: list[float]
    inputs: list[str]
    outputs: list[str]
    fixed: int = 0
    rationales: list[str] | None = None
    doc: dict[str, Any] | None = None  # a run has the doc, and an export its digest
    doc_digest: str | None = None


@dataclass
class SavedShots:
    path: Path
    selector: str
    options: dict[str, Any]
    seed: int
    shots: int
    pool_digest: str | None
    pool_sources: dict[str, int]
    docs: list[SavedDoc]
    written: dict[str, Any] | None = None  # what is known of the model that wrote its rationales
    given_options: dict[str, Any] | None = None

    def origin(self) -> dict[str, Any]:
        """The selector that first chose these shots, for the record."""
        given = {} if self.given_options is None else {"given_options": self.given_options}
        return {"selector": self.selector, "options": self.options, "seed": self.seed, **given}

    @cached_property
    def by_id(self) -> dict[int, SavedDoc]:
        return {doc.doc_id: doc for doc in self.docs if doc.doc_id is not None}

    def rationales(self) -> dict[int, str]:
        """By the row's number."""
        return {row: text for doc in self.docs for row, text in zip(doc.ids, doc.rationales or (), strict=False)}

    def differs(self, where: str) -> SelectorError:
        return SelectorError(f"Cannot replay {self.path}: {where}.")

    def changed(self, what: str, now: object, before: object) -> SelectorError:
        """Quotes both values from just before where they part."""
        texts = repr(now), repr(before)
        same = next((place for place, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), 0)
        start = same - 40 if same > 60 else 0
        quoted = [f"{'...' * (start > 0)}{text[start : start + 100]}" for text in texts]
        return self.differs(f"{what} is {quoted[0]}, and was {quoted[1]}")


def read_saved_shots(path: Path, task: str | None) -> SavedShots:
    if not path.exists():
        raise SelectorError(f"shots={path} does not exist. Name a run's results file or folder, or an export.")
    try:
        if path.is_dir():
            return _from_run(_only_run(path, task), task)
        if path.suffix == ".json":
            return _from_run(path, task)
        lines = _lines(path)
        if "fewshot" not in lines[0] and "arguments" not in lines[0]:
            return _from_export(path, lines, task)
        stamp = _STAMPED.fullmatch(path.name)
        if not (results := sorted(path.parent.glob(f"*_{stamp[2]}.json")) if stamp else []):
            raise SelectorError(f"{path} needs its run's results file beside it, under the name that lm-eval gave it.")
        return _from_run(results[0], task)
    except SelectorError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise SelectorError(f"{path} is neither a whole run nor an export ({brief(error)}).") from error


def _only_run(folder: Path, task: str | None) -> Path:
    runs = [file for file in sorted(folder.rglob("*.json")) if _STAMPED.fullmatch(file.name)]
    runs = [file for file in runs if task is None or task in _json(file).get("fewshot_sampler", ())]
    if len(runs) != 1:
        found = f"{len(runs)} runs, such as {runs[-1]}. Name one" if runs else "no run with a selector"
        raise SelectorError(f"For {task or 'replay'}, {folder} holds {found}.")
    return runs[0]


def _from_run(path: Path, task: str | None) -> SavedShots:
    results = _json(path)
    records = results.get("fewshot_sampler") or {}
    task = task or next(iter(records), "")
    if task not in records:
        raise SelectorError(f"{path} has no selected shots for {task}. It has: {', '.join(records) or 'none'}.")
    record = Record.read(records[task])
    if record.status != "selected":
        baseline = record.selector if record.reason is None else None
        raise SavedStockError(path, baseline, results["n-shot"][task], results["config"].get("fewshot_seed"))
    stamp = _STAMPED.fullmatch(path.name)
    pattern = f"samples_{glob.escape(task)}_{stamp[2] if stamp else '[0-9][0-9][0-9][0-9]-*'}.jsonl"
    if len(samples := list(path.parent.glob(pattern))) != 1:
        raise SelectorError(f"{path} does not have one samples file for {task} beside it. A run needs --log_samples.")
    docs = {
        line["doc_id"]: SavedDoc(doc_id=line["doc_id"], doc=line["doc"], **line["fewshot"], **line["fewshot_details"])
        for line in _lines(samples[0])
    }
    first = getattr(record, "replayed", None) or record.model_dump(include={"selector", "options", "given_options"})
    return SavedShots(
        path,
        first["selector"],
        first["options"],
        (record.seed or 0) % 2**63,
        record.shots_requested,
        record.pool_digest,
        record.pool_sources,
        list(docs.values()),
        record.rationales,
        first.get("given_options"),
    )


def _from_export(path: Path, lines: list[dict[str, Any]], task: str | None) -> SavedShots:
    if (version := lines[0]["format_version"]) != EXPORT_FORMAT:
        raise SelectorError(f"{path} has format {version}, but this icl-selectors reads {EXPORT_FORMAT}. Upgrade it.")
    if len(sources := dict.fromkeys(line["source"] for line in lines)) > 1:  # several tasks' exports, joined
        if task not in sources:
            raise SelectorError(f"{path} has no shots for {task}. It has: {', '.join(sources)}.")
        lines = [line for line in lines if line["source"] == task]
    first, docs = lines[0], [SavedDoc.model_validate(line) for line in lines]
    shots = max(len(doc.ids) for doc in docs)
    pool = first.get("pool_digest"), first.get("pool_sources", {})
    written = {"written_by": {"model": first["options"].get("rationales")}} if "rationales" in first else None
    return SavedShots(path, first["selector"], first["options"], first["seed"], shots, *pool, docs, written)


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
