"""audit.json: what `icl-select audit` found, for the report to show. The texts stay in the samples."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from icl_selectors.core.files import write_atomically
from icl_selectors.errors import SelectorError

FORMAT_VERSION = 1
AUDIT_FILE = "audit.json"

Agreement = Literal["same", "same result", "other", "unknown"]


class Pair(NamedTuple):
    doc: int  # its id
    shot: int  # its place in the prompt
    likeness: float
    meaning: float
    wording: float
    answers: Agreement
    reason: Literal["alike", "own answer", "both"]


class Finding(BaseModel):
    suspects: list[Pair] = []
    cleared: list[int] = []  # docs with a shot that is alike, but has other numbers or another answer


class StoredAudit(BaseModel):
    format_version: int = FORMAT_VERSION
    encoder: str
    encoder_revision: str
    threshold: float
    ignore_answers: bool
    warnings: list[str] = []
    findings: dict[str, Finding] = {}  # by `Shown.digest`, so that none can be taken for that of other shots


def read_audit(path: Path) -> StoredAudit:
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version == FORMAT_VERSION:
            return StoredAudit.model_validate(stored)
    except (OSError, ValueError, KeyError, TypeError):
        raise SelectorError(f"{path} is damaged, or is not an audit. Run `icl-select audit` again.") from None
    raise SelectorError(f"{path} has format {version}, but this icl-selectors reads {FORMAT_VERSION}. Upgrade it.")


def write_audit(path: Path, audit: StoredAudit) -> None:
    write_atomically(path, audit.model_dump_json().encode())
