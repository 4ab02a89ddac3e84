"""Turns two tables into an lm-eval task: a YAML file, copies of the rows, and the few lines that load them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from icl_selectors.errors import SelectorError, brief
from icl_selectors.examples import Example, fixed_labels, input_key
from icl_selectors.tables import read_columns
from icl_selectors.tables.columns import column_key

SHOTS = 5
MAX_LABELS = 1000
MAX_ANSWER_TOKENS = 512

Row = list[str]  # the inputs, then the output

_LOADER = '''"""Loads the rows beside this file. The JSON reader of `datasets` would turn some texts into dates."""

import json
from pathlib import Path

import datasets


def load(**_metadata):
    splits = datasets.DatasetDict()
    for split in ("train", "test"):
        with Path(__file__).with_name(f"NAME_{split}.jsonl").open(encoding="utf-8") as lines:
            splits[split] = datasets.Dataset.from_list([json.loads(line) for line in lines if line.strip()])
    return splits
'''


class NewTask:
    """Construction reads and checks the files. `notes` are what the user should know about them."""

    def __init__(
        self, name: str, train: Path, test: Path, inputs: Sequence[str], output: str, kind: str, instruction: str
    ) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", name):
            raise SelectorError(f"--name {name!r} must start with a letter, and hold only A-Z, a-z, 0-9, _ and -.")
        if column_key(output) in map(column_key, inputs):
            raise SelectorError(f"{output!r} is both an input and the output, so each question would show its answer.")
        self.name, self._columns, self._instruction = name, [*inputs, output], instruction
        self._fields = ["input"] if len(inputs) == 1 else [f"input_{number + 1}" for number in range(len(inputs))]
        self.notes: list[str] = []
        self.train, self.test = self._complete_rows(train), self._complete_rows(test)
        self._note_overlap()
        self.labels = [] if kind == "generation" else self._find_labels(required=kind == "multiple_choice")

    def _complete_rows(self, path: Path) -> list[Row]:
        rows = read_columns(path, self._columns)
        complete = [row for row in rows if row[-1].strip() and any(map(str.strip, row[:-1]))]
        if not complete:
            raise SelectorError(f"{path}: no row has both an input and an output.")
        if left_out := len(rows) - len(complete):
            self.notes.append(f"{path}: left out {left_out:,} of {len(rows):,} rows, which lack an input or an output.")
        return complete

    def _note_overlap(self) -> None:
        known = {input_key("".join(row[:-1])) for row in self.train}
        if self.train == self.test:
            self.notes.append("The two files have the same rows. Each row gets its shots from the others.")
        elif twins := sum(input_key("".join(row[:-1])) in known for row in self.test):
            self.notes.append(
                f"{twins:,} of {len(self.test):,} test inputs are in the pool too. "
                "Selectors do not show a question its twin, but lm-eval's own sampler may."
            )

    def _find_labels(self, required: bool) -> list[str]:
        seen = {row[-1] for row in self.train}
        if not required and (len(seen) < 2 or not fixed_labels([Example("", row[-1]) for row in self.train])):
            return []
        labels = sorted(seen.union(row[-1] for row in self.test))
        if unseen := [label for label in labels if label not in seen]:
            outcome = "They are choices too." if required else "So this is generation: see --type."
            self.notes.append(f"{len(unseen)} test outputs, such as {unseen[0]!r:.60}, are in no pool row. {outcome}")
            if not required:
                return []
        if not 2 <= len(labels) <= MAX_LABELS:
            raise SelectorError(
                f"Multiple choice takes 2 to {MAX_LABELS:,} labels, and {self._columns[-1]!r} has {len(labels):,}. "
                "Pass --type generation."
            )
        spellings: dict[str, str] = {}
        for label in labels:
            if (first := spellings.setdefault(input_key(label), label)) != label:
                self.notes.append(f"{first!r} and {label!r} count as different labels.")
        return labels

    def write(self, folder: Path) -> Path:
        """Writes all the files or none, and gives the path of the definition."""
        definition = folder / f"{self.name}.yaml"
        contents = {
            folder / f"{self.name}_train.jsonl": self._json_lines(self.train),
            folder / f"{self.name}_test.jsonl": self._json_lines(self.test),
            folder / f"{self.name}_rows.py": _LOADER.replace("NAME", self.name),
            definition: f"custom_dataset: !function {self.name}_rows.load\n"
            + yaml.safe_dump(self._config(), sort_keys=False, allow_unicode=True, width=120),
        }
        written = []
        try:
            if taken := [path for path in reversed(contents) if path.exists()]:
                raise SelectorError(f"{taken[0]} exists already. Pass another --name or --folder.")
            folder.mkdir(parents=True, exist_ok=True)
            for path, text in contents.items():
                with path.open("x", encoding="utf-8", newline="\n") as file:
                    written.append(path)
                    file.write(text)
        except BaseException as error:
            for path in written:
                path.unlink()
            if isinstance(error, OSError):
                raise SelectorError(f"Cannot write the task to {folder} ({brief(error)}).") from error
            raise
        return definition

    def _json_lines(self, rows: Sequence[Row]) -> str:
        docs: list[dict[str, Any]] = [dict(zip([*self._fields, "output"], row, strict=True)) for row in rows]
        if numbers := {label: number for number, label in enumerate(self.labels)}:
            docs = [doc | {"label": numbers[doc["output"]]} for doc in docs]
        return "".join(json.dumps(doc, ensure_ascii=False) + "\n" for doc in docs)

    def _config(self) -> dict[str, Any]:
        *headings, answer_heading = (f"{column.strip()}:" for column in self._columns)
        values = ["{{" + field + "}}" for field in self._fields]
        lines = [f"{_literal(heading)} {value}" for heading, value in zip(headings, values, strict=True)]
        shared = self.train == self.test
        return {
            "task": self.name,
            "test_split": "test",
            "fewshot_split": "test" if shared else "train",  # only then does lm-eval's own sampler leave the doc out
            "num_fewshot": min(SHOTS, len(self.train) - shared) or None,  # a 0 here would overrule --num_fewshot
            "description": _literal(f"{self._instruction}\n\n") if self._instruction else "",
            "doc_to_text": "\n".join([*lines, _literal(answer_heading)]),
            **(self._choice_settings() if self.labels else self._generation_settings(headings[0])),
            "metadata": {"version": 1, "fewshot_sampler_args": {"query": "\n".join(values)}},
        }

    def _choice_settings(self) -> dict[str, Any]:
        return {
            "output_type": "multiple_choice",
            "doc_to_choice": self.labels,
            "doc_to_target": "label",
            "metric_list": [_mean("acc"), _mean("acc_norm")],
        }

    def _generation_settings(self, first_heading: str) -> dict[str, Any]:
        outputs = [row[-1] for row in [*self.train, *self.test]]
        # A token is at least a byte, and in longer texts two or more.
        size = max(len(output.encode()) for output in outputs) + 2
        if (tokens := min(size, max(64, size // 2))) > MAX_ANSWER_TOKENS:
            self.notes.append(
                f"Answers are cut at {MAX_ANSWER_TOKENS} tokens. Raise max_gen_toks in the YAML for more."
            )
        return {
            "output_type": "generate_until",
            "doc_to_target": "output",  # a field's name: the harness would read a template's "[1, 2]" as a list
            "generation_kwargs": {
                "until": [f"\n\n{first_heading}" if any("\n" in output for output in outputs) else "\n"],
                "do_sample": False,
                "max_gen_toks": min(tokens, MAX_ANSWER_TOKENS),
            },
            "metric_list": [_mean("exact_match") | {"regexes_to_ignore": [r"^\s+", r"\s+$"]}],
        }


def _mean(metric: str) -> dict[str, Any]:
    return {"metric": metric, "aggregation": "mean", "higher_is_better": True}


def _literal(text: str) -> str:
    """A Jinja template that gives exactly this text."""
    return text.replace("{", "{{ '{' }}")
