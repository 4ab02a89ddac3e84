"""Data loading and metrics for the icl_* tasks."""

import os
import re
import string
from pathlib import Path
from typing import Any

import datasets
from sacrebleu.metrics.bleu import BLEU

from icl_selectors.errors import SelectorError, brief

Doc = dict[str, Any]

_CHARACTER_BLEU = BLEU(tokenize="none", smooth_method="none", effective_order=True)


def load(*, folder: str, source: dict[str, Any], evaluate_on: str = "validation", **_metadata: Any) -> Any:
    """`train` and `validation`, from ICL_SELECTORS_DATA if it is set, else from the public source."""
    if root := os.environ.get("ICL_SELECTORS_DATA"):
        files = {split: _local_file(Path(root).expanduser() / folder, split) for split in ("train", "validation")}
        return datasets.DatasetDict({split: _read(file) for split, file in files.items()})
    try:
        splits = datasets.load_dataset(**source)
    except Exception as error:  # the Hub, HTTP and the file builders share no error type
        raise SelectorError(
            f"Cannot download the {folder} data ({brief(error)}). Without internet, put {folder}/train.jsonl and "
            f"{folder}/validation.jsonl in a folder, and set ICL_SELECTORS_DATA to it."
        ) from error
    return datasets.DatasetDict(train=splits["train"], validation=splits[evaluate_on])


def _local_file(folder: Path, split: str) -> Path:
    for file in (folder / f"{split}.jsonl", folder / f"{split}.jsonl.gz"):
        if file.is_file():
            return file
    missing = "no pool of shots" if split == "train" else "nothing to evaluate"
    raise SelectorError(f"{folder / split}.jsonl[.gz] does not exist, so there is {missing}. Check ICL_SELECTORS_DATA.")


def _read(file: Path) -> Any:
    try:
        return datasets.Dataset.from_json(str(file))
    except Exception as error:
        raise SelectorError(f"{file} is not JSON Lines with rows ({brief(error.__cause__ or error)}).") from error


def _plain(answer: str) -> str:
    text = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


def score_webqs(doc: Doc, results: list[str]) -> dict[str, float]:
    return {"exact_match": float(_plain(results[0]) in {_plain(answer) for answer in doc["answers"]})}


def score_nl2bash(doc: Doc, results: list[str]) -> dict[str, float]:
    prediction, reference = results[0].strip(), doc["bash"].strip()
    return {"char_bleu": character_bleu(prediction, reference), "exact_match": float(prediction == reference)}


def character_bleu(prediction: str, reference: str) -> float:
    """Unsmoothed BLEU-4 of one command, from 0 to 1. Every character is a token, spaces too."""
    predicted, expected = (" ".join(str(ord(character)) for character in text) for text in (prediction, reference))
    return min(1.0, _CHARACTER_BLEU.sentence_score(predicted, [expected]).score / 100)


def first_answer(doc: Doc) -> str:
    """A function, since the harness reads a template's `[...]` as a list."""
    return str(doc["answers"][0])
