"""Turns two tables into an lm-eval task: checks their rows, and decides how the task asks and scores."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from icl_selectors.core.copies import normal_form
from icl_selectors.errors import SelectorError
from icl_selectors.examples import Example, fixed_labels
from icl_selectors.tables.names import AS_ONE_VALUE
from icl_selectors.tables.questions import Question, read_questions
from icl_selectors.tables.task_folder import write_task

SHOTS = 5
MAX_LABELS = 1000
MAX_ANSWER_TOKENS = 512


class NewTask:
    """Construction reads and checks the files. `notes` are what the user should know about them."""

    def __init__(
        self,
        name: str,
        train: Path,
        test: Path,
        inputs: Sequence[str],
        output: str,
        kind: str,
        instruction: str,
        kept: Sequence[str] = (),
    ) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", name):
            raise SelectorError(f"--name {name!r} must start with a letter, and hold only A-Z, a-z, 0-9, _ and -.")
        self.name, self._inputs, self._output, self._instruction = name, inputs, output, instruction
        self._fields = ["input"] if len(inputs) == 1 else [f"input_{number + 1}" for number in range(len(inputs))]
        self._kept = kept
        if taken := sorted({*kept} & {*self._fields, "output", "label", "accepted"}):
            raise SelectorError(f"--keep {taken[0]}: the task's rows use that name. Rename the column.")
        self.notes: list[str] = []
        self.train, headings = self._complete_rows(train)
        self.test, _ = self._complete_rows(test)
        unnamed = [field.replace("_", " ").capitalize() for field in [*self._fields, "output"]]
        self._headings = [f"{heading or default}:" for heading, default in zip(headings, unnamed, strict=True)]
        self._takes_any = any(len(row.answers) > 1 for row in [*self.train, *self.test])
        self._note_overlap()
        self.labels = [] if kind == "generation" else self._find_labels(required=kind == "multiple_choice")

    def _complete_rows(self, path: Path) -> tuple[list[Question], list[str | None]]:
        read = read_questions(path, self._inputs, self._output, self._kept)
        if read.shown_answer:
            raise SelectorError(
                f"{path}: in row {read.shown_answer:,}, {self._output!r} is both an input and the output, "
                "so the question would show its answer."
            )
        rows = read.rows
        complete = [row for row in rows if row.answers and any(map(str.strip, row.inputs))]
        if not complete:
            raise SelectorError(f"{path}: no row has both an input and an output.")
        if left_out := len(rows) - len(complete):
            self.notes.append(f"{path}: left out {left_out:,} of {len(rows):,} rows, which lack an input or an output.")
        self._note_lists(path, complete)
        return complete, read.headings

    def _note_lists(self, path: Path, rows: Sequence[Question]) -> None:
        """A list may be several answers or one, and only the user knows which."""
        if several := sum(len(row.answers) > 1 for row in rows):
            otherwise = f" If the whole list is the answer, pass --output {self._output + AS_ONE_VALUE!r}."
            self.notes.append(
                f"{path}: {several:,} of {len(rows):,} rows list several answers. Any of them is right, and a shot "
                f"shows the first.{'' if '*' in self._output else otherwise}"
            )
        elif not self._output.endswith(AS_ONE_VALUE) and (
            lists := [row.answers[0] for row in rows if re.fullmatch(r"\[.*\]", row.answers[0], re.DOTALL)]
        ):
            self.notes.append(
                f"{path}: {len(lists):,} of {len(rows):,} outputs are lists, such as {lists[0]!r:.60}, which the model "
                f"must write whole. If any one item is right, pass --output {self._output + '.*'!r}."
            )

    def _note_overlap(self) -> None:
        known = {tuple(map(normal_form, row.inputs)) for row in self.train}
        if self.train == self.test:
            self.notes.append("The two files have the same rows. Each row gets its shots from the others.")
        elif twins := sum(tuple(map(normal_form, row.inputs)) in known for row in self.test):
            self.notes.append(
                f"{twins:,} of {len(self.test):,} test inputs are in the pool too. "
                "Selectors do not show a question its twin, but lm-eval's own sampler may."
            )

    def _find_labels(self, required: bool) -> list[str]:
        seen = set(answers := _answers(self.train))
        if not required and (len(seen) < 2 or not fixed_labels([Example("", answer) for answer in answers])):
            return []
        labels = sorted(seen.union(_answers(self.test)))
        if unseen := [label for label in labels if label not in seen]:
            outcome = "They are choices too." if required else "So this is generation: see --type."
            self.notes.append(f"{len(unseen)} test outputs, such as {unseen[0]!r:.60}, are in no pool row. {outcome}")
            if not required:
                return []
        if not 2 <= len(labels) <= MAX_LABELS:
            raise SelectorError(
                f"Multiple choice takes 2 to {MAX_LABELS:,} labels, and {self._output!r} has {len(labels):,}. "
                "Pass --type generation."
            )
        spellings: dict[str, str] = {}
        for label in labels:
            if (first := spellings.setdefault(normal_form(label), label)) != label:
                self.notes.append(f"{first!r} and {label!r} count as different labels.")
        return labels

    def write(self, folder: Path) -> Path:
        """Gives the path of the definition."""
        return write_task(folder, self._config(), {"train": self._docs(self.train), "test": self._docs(self.test)})

    def _docs(self, rows: Sequence[Question]) -> list[dict[str, Any]]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        docs: list[dict[str, Any]] = []
        for inputs, answers, kept in rows:
            doc: dict[str, Any] = dict(zip(self._fields, inputs, strict=True)) | {"output": answers[0]}
            if numbers:
                doc["label"] = numbers[answers[0]]
            if self._takes_any:
                doc["accepted"] = [numbers[answer] for answer in answers] if numbers else answers
            docs.append(doc | dict(zip(self._kept, kept, strict=True)))
        return docs

    def _config(self) -> dict[str, Any]:
        *headings, answer_heading = self._headings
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

    def _target(self, field: str) -> dict[str, Any]:
        """The harness takes any item of a list as right, but cannot show a list of labels in a shot."""
        if self._takes_any:
            return {"doc_to_target": "accepted", "fewshot_config": {"doc_to_target": field}}
        return {"doc_to_target": field}

    def _choice_settings(self) -> dict[str, Any]:
        return {
            "output_type": "multiple_choice",
            "doc_to_choice": self.labels,
            **self._target("label"),
            "metric_list": [_mean("acc"), _mean("acc_norm")],
        }

    def _generation_settings(self, first_heading: str) -> dict[str, Any]:
        outputs = _answers([*self.train, *self.test])
        # A token is at least a byte, and in longer texts two or more.
        size = max(len(output.encode()) for output in outputs) + 2
        if (tokens := min(size, max(64, size // 2))) > MAX_ANSWER_TOKENS:
            self.notes.append(
                f"Answers are cut at {MAX_ANSWER_TOKENS} tokens. Raise max_gen_toks in the YAML for more."
            )
        return {
            "output_type": "generate_until",
            **self._target("output"),  # a field's name: the harness would read a template's "[1, 2]" as a list
            "generation_kwargs": {
                "until": [f"\n\n{first_heading}" if any("\n" in output for output in outputs) else "\n"],
                "do_sample": False,
                "max_gen_toks": min(tokens, MAX_ANSWER_TOKENS),
            },
            "metric_list": [_mean("exact_match") | {"regexes_to_ignore": [r"^\s+", r"\s+$"]}],
        }


def _answers(rows: Sequence[Question]) -> list[str]:
    return [answer for row in rows for answer in row.answers]


def _mean(metric: str) -> dict[str, Any]:
    return {"metric": metric, "aggregation": "mean", "higher_is_better": True}


def _literal(text: str) -> str:
    """A Jinja template that gives exactly this text."""
    return text.replace("{", "{{ '{' }}")
