"""Reads the shots that a run logged with `--log_samples`, or that `icl-select pick --export` wrote."""

import glob
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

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
    fixed: int = Field(0, ge=0)
    trimmed: int = Field(0, ge=0)  # shots that its model had no room for, and that were not saved
    rationales: list[str] | None = None
    doc: dict[str, Any] | None = None  # a run has the doc, and an export its digest
    doc_digest: str | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        lists = (
            self.ids,
            self.scores,
            self.inputs,
            self.outputs,
            self.ids if self.rationales is None else self.rationales,
        )
        if len(set(map(len, lists))) > 1 or self.fixed > len(self.ids):
            raise SelectorError(f"the ids, scores, inputs and outputs of doc {self.doc_id} differ in number")
        return self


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
    origin: dict[str, Any] | None = None  # the selector that first chose them, for the record
    prompt_settings: dict[str, Any] | None = None  # of a run; an export has no prompts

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
        if not (lines := _lines(path)):
            raise SelectorError(f"{path} is empty.")
        if "fewshot" not in lines[0] and "arguments" not in lines[0]:
            return _from_export(path, lines, task)
        stamp = _STAMPED.fullmatch(path.name)
        if not (results := sorted(path.parent.glob(f"*_{stamp[2]}.json")) if stamp else []):
            raise SelectorError(f"{path} needs its run's results file beside it, under the name that lm-eval gave it.")
        return _from_run(results[0], task)
    except SelectorError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
        raise SelectorError(f"{path} is damaged: {cause}.") from None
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
    own = record.model_dump(include={"selector", "options", "given_options"}) | {"seed": (record.seed or 0) % 2**63}
    return SavedShots(
        path,
        record.selector,
        record.options,  # a replay's own, which may have changed the order or the labels
        own["seed"],
        record.shots_requested,
        record.pool_digest,
        record.pool_sources,
        list(docs.values()),
        record.rationales,
        getattr(record, "replayed", None) or own,
        _prompt_settings(results),
    )


def _prompt_settings(results: dict[str, Any]) -> dict[str, Any] | None:
    if "chat_template" not in results:  # lm-eval's tracker writes these
        return None
    chat = results["chat_template"] is not None
    return prompt_settings(chat, results["fewshot_as_multiturn"], results["system_instruction"])


def prompt_settings(chat: bool, multiturn: bool | None, instruction: str | None) -> dict[str, Any]:
    """Those of lm-eval's flags that shape a prompt around its shots."""
    turns = {"fewshot_as_multiturn": bool(multiturn)} if chat else {}
    return {"apply_chat_template": chat, **turns, "system_instruction": instruction or None}


def _from_export(path: Path, lines: list[dict[str, Any]], task: str | None) -> SavedShots:
    if (version := lines[0]["format_version"]) != EXPORT_FORMAT:
        raise SelectorError(f"{path} has format {version}, but this icl-selectors reads {EXPORT_FORMAT}. Upgrade it.")
    if len(sources := dict.fromkeys(line["source"] for line in lines)) > 1:  # several tasks' exports, joined
        if task not in sources:
            raise SelectorError(f"{path} has no shots for {task}. It has: {', '.join(sources)}.")
        lines = [line for line in lines if line["source"] == task]
    first, docs = lines[0], [SavedDoc.model_validate(line) for line in lines]
    _refuse_two_exports(path, lines)
    origin = _ExportHeader.model_validate(first).model_dump()
    shots = max(first.get("shots_requested", 0), *(len(doc.ids) for doc in docs))
    pool = first.get("pool_digest"), first.get("pool_sources", {})
    written = {"written_by": {"model": first["options"].get("rationales")}} if "rationales" in first else None
    return SavedShots(path, origin["selector"], origin["options"], origin["seed"], shots, *pool, docs, written, origin)


class _ExportHeader(BaseModel):
    selector: str
    options: dict[str, Any]
    seed: int = Field(ge=0)


def _refuse_two_exports(path: Path, lines: list[dict[str, Any]]) -> None:
    """Parts of one export may be joined, even where they overlap."""
    by_doc: dict[object, list[int]] = {}
    for line in lines:
        differing = [key for key in (*_ExportHeader.model_fields, "pool_digest") if line.get(key) != lines[0].get(key)]
        if differing or by_doc.setdefault((line["doc_id"], line["query"]), line["ids"]) != line["ids"]:
            raise SelectorError(
                f"{path} holds two exports of {line['source']}, which differ in their {[*differing, 'shots'][0]}. "
                "Keep each in a file of its own."
            )


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
