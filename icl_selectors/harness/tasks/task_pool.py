"""A pool's rows, read once for all the tasks that share it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from icl_selectors import cache
from icl_selectors.core.copies import Copies, Question
from icl_selectors.core.scorer import LONGEST_SCORED, Request
from icl_selectors.errors import UnsuitableTaskError
from icl_selectors.examples import fixed_labels
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.borrowing import check_shown, query_for, writer_of
from icl_selectors.harness.tasks.positions import are_positions
from icl_selectors.harness.tasks.queries import QueryWriter, pool_text
from icl_selectors.harness.tasks.questions import QuestionReader, frame, without_templates
from icl_selectors.harness.tasks.shots import Shot, as_shot
from icl_selectors.harness.tasks.sources import Source
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Row, are_letters, check_size, class_labels, sample_rows

FEWEST_READ = 100_000  # rows that are read before `pool_size` samples the distinct ones


@dataclass(frozen=True, slots=True)
class Entry:
    source: Source
    row: int  # in its source
    doc: Doc
    shot: Shot
    text: str  # by the template for evaluation docs, since the one for shots may hold the answer


class TaskPool:
    """`examples[i]` is made from `entries[i]`. With `request` and `shots_text`, this is the `Prompts` protocol."""

    model_written = False

    def __init__(
        self, task: Task, reader: QuestionReader, sources: Sequence[Source], options: Options, seed: int
    ) -> None:
        self.sources, self._task = sources, task
        self.entries = self._usable_entries(options, seed)
        self.readers = {id(task): reader}  # by the task whose templates wrote the rows
        for entry in self.entries:
            if id(writer := entry.shot.task) not in self.readers:
                self.readers[id(writer)] = QuestionReader(writer, list(entry.source.rows.values()))
        self.examples: list[Row] = []
        self._bare: dict[int, Question] = {}

    def _usable_entries(self, options: Options, seed: int) -> list[Entry]:
        rows = [(source, number) for source in self.sources for number in source.rows]
        check_size(len(rows), options.pool_size)
        most = max(2 * options.pool_size, FEWEST_READ) if options.pool_size else len(rows)
        read = [rows[place] for place in sample_rows(len(rows), most, seed)]
        writers = {source: writer_of(source, self._task) for source in self.sources}
        entries = [entry for source, number in read if (entry := _entry(source, number, writers[source]))]
        if options.pool:
            for source in {source for source, _ in read} - {entry.source for entry in entries}:
                check_shown(source, writers[source])
        if not entries:
            cause = f"none of its {len(rows)} rows can be shown as a shot" if rows else "its few-shot split is empty"
            raise UnsuitableTaskError(f"It has no pool: {cause}. Name one with pool=, or give it a `fewshot_split`.")
        answered = [entry for entry in entries if entry.shot.answer.strip()] or entries
        self.unusable_rows, self.rows_without_answer = len(read) - len(answered), len(entries) - len(answered)
        return answered

    def write_examples(self, query: str | None, docs: Sequence[Doc], texts: Sequence[str]) -> None:
        """`docs` and their `texts` have a say in what is compared, where the pool is their task's alone."""
        writers = {}
        for key, reader in self.readers.items():
            own = [entry for entry in self.entries if id(entry.shot.task) == key]
            native = key == id(self._task)
            writer = self._task if native else own[0].shot.task
            writers[key] = QueryWriter(
                writer,
                query if native else query_for(writer, own[0].doc, query),
                [*(entry.doc for entry in own), *(docs if native else ())],
                [*(entry.text for entry in own), *(texts if native else ())],
                reader.offers_choices,
            )
        has_own_rows = any(entry.shot.task is self._task for entry in self.entries)
        self.query_writer = writers[id(self._task)] if has_own_rows else None
        starts, start = {}, 0
        for source in self.sources:
            starts[source], start = start, start + source.size
        self.examples = [
            self._example(entry, starts[entry.source] + entry.row, writers[id(entry.shot.task)])
            for entry in self.entries
        ]
        if len(self.readers) > 1:
            self.examples = [replace(row, question=self.first_form(row.question)) for row in self.examples]
        self.copies = Copies([row.question for row in self.examples], [row.output for row in self.examples])

    def _example(self, entry: Entry, number: int, writer: QueryWriter) -> Row:
        task, reader = entry.shot.task, self.readers[id(entry.shot.task)]
        chooses = task.OUTPUT_TYPE != "multiple_choice" or reader.offers_choices
        return Row(
            writer.write(task, entry.doc, entry.text),
            entry.shot.answer or _answer_in_question(entry).strip(),
            entry.shot.choices if chooses else None,
            question=reader.read(entry.doc, entry.text, lent=task is not self._task),
            number=number,
        )

    @cached_property
    def untemplated(self) -> dict[Question, Question]:
        rows = zip(self.entries, self.examples, strict=True)
        return without_templates((self.readers[id(entry.shot.task)], entry.doc, row.question) for entry, row in rows)

    @property
    def sizes(self) -> dict[str, int]:
        return {source.name: source.size for source in self.sources}

    def origins(self, shots: Sequence[int]) -> dict[str, Sequence[object]]:
        entries = [self.entries[shot] for shot in shots]
        written = {"rationales": [one.shot.answer for one in entries]} if self.model_written else {}
        return {"sources": [one.source.name for one in entries], "source_rows": [one.row for one in entries], **written}

    def with_rationales(self, written: Mapping[int, str], *, keep_others: bool) -> Self:
        """A copy whose shots show these texts, by position. Its examples, and so the vote, keep the answers."""
        kept = [position for position in range(len(self.entries)) if keep_others or position in written]
        pool = copy.copy(self)
        vars(pool).pop("identity", None)
        vars(pool).update(digest=self.digest, voters=self.voters)  # a replay knows only some of the texts
        pool.entries = [_reasoned(self.entries[position], written.get(position)) for position in kept]
        pool.examples = [self.examples[position] for position in kept]
        pool.copies, pool._bare, pool.model_written = Copies(row.question for row in pool.examples), {}, True
        return pool

    def bare_question(self, position: int) -> Question:
        """Without the template's words. This reads one row, where `untemplated` reads all."""
        if position not in self._bare:
            entry, question = self.entries[position], self.examples[position].question
            self._bare[position] = self.readers[id(entry.shot.task)].untemplated(entry.doc, question) or question
        return self._bare[position]

    def first_form(self, question: Question, untemplated: Question | None = None) -> Question:
        """Where several templates wrote the pool: the question as the first row that asks it has it."""
        bare = untemplated or self.untemplated.get(question)
        first = self._untemplated_copies.first(bare) if bare else None
        if first is None:
            return question
        form = self._with_template[first]
        return replace(question, stem=form.stem, choices=form.choices, hides_choices=form.hides_choices)

    @cached_property
    def _with_template(self) -> list[Question]:
        return list(self.untemplated)

    @cached_property
    def _untemplated_copies(self) -> Copies:
        return Copies(self.untemplated.values())

    @cached_property
    def labels(self) -> list[str] | None:
        has_answers = all(entry.shot.answer for entry in self.entries)
        return class_labels(self.examples) if has_answers and self.voters != 0 else None

    @cached_property
    def voters(self) -> int | None:
        """How many of a doc's best shots vote: all, the best one, or none where answers point to a row's options."""
        if are_letters(self.examples) or are_positions([(one.doc, one.text, one.shot.answer) for one in self.entries]):
            return 0
        return None if fixed_labels(self.examples) else 1

    @cached_property
    def longest_answer(self) -> str:
        return max((row.output for row in self.examples), key=len)

    @cached_property
    def digest(self) -> str:
        """Of the rows as a prompt shows them."""
        return cache.digest(
            [
                (row.number, entry.shot.text, entry.shot.answer)
                for entry, row in zip(self.entries, self.examples, strict=True)
            ]
        )

    @cached_property
    def identity(self) -> str:
        frames = [[_description(entry), entry.shot.prefix or ""] for entry in self.entries]
        return cache.digest(frames, self.request([0], 0), [(one.shot.text, one.shot.answer) for one in self.entries])

    @property
    def answer_delimiter(self) -> str:
        return self._task.config.target_delimiter

    def shots_text(self, shots: Sequence[int]) -> str:
        delimiter = self._task.fewshot_cfg.fewshot_delimiter
        turns = (self._task.build_qa_turn(**self.entries[shot].shot.turn(), few_delim=delimiter) for shot in shots)
        return "".join(message.to_text() for turn in turns for message in turn)

    def request(self, shots: Sequence[int], anchor: int) -> Request:
        """The anchor is rendered as one more shot, and the text is cut where its answer begins."""
        entry = self.entries[anchor]
        text = _description(entry) + self.shots_text([*shots, anchor])
        text = text.removesuffix(self._task.fewshot_cfg.fewshot_delimiter)
        if not (scored := entry.shot.turn()["a"]):
            text, scored = text.rstrip(), _answer_in_question(entry).rstrip()
        return text.removesuffix(scored), scored[:LONGEST_SCORED]


def _entry(source: Source, number: int, task: Task) -> Entry | None:
    doc = source.rows[number]
    if (shot := as_shot(task, doc)) is None:
        return None
    same_template = task.fewshot_cfg.doc_to_text == task.config.doc_to_text and not task.multiple_input
    return Entry(source, number, doc, shot, shot.text if same_template else pool_text(task, doc))


def _reasoned(entry: Entry, rationale: str | None) -> Entry:
    """The question is shown as the LM saw it, since the template for shots may hold reasoning of its own."""
    if rationale is None:
        return entry
    task = entry.shot.task
    prefix = task.doc_to_prefix(entry.doc)
    answer = rationale.strip() if prefix or task.fewshot_cfg.target_delimiter else rationale.rstrip()
    return replace(entry, shot=replace(entry.shot, text=entry.text, answer=answer, prefix=prefix))


def _description(entry: Entry) -> str:
    """That of the row's own task. A file has none, since several tasks may share it."""
    task = entry.source.task
    return frame(task, entry.doc, task.config.description) if entry.source.described else ""


def _answer_in_question(entry: Entry) -> str:
    """Some templates for shots write the answer after the question, and leave the target empty."""
    return entry.shot.text.removeprefix(entry.text) if entry.shot.text.startswith(entry.text) else ""
