"""A harness task read as a pool of `Example`s and a list of queries."""

import json
from collections.abc import Sequence
from functools import cached_property

from lm_eval.utils import handle_non_serializable

from icl_selectors import cache
from icl_selectors.core.copies import Question
from icl_selectors.core.scorer import Request
from icl_selectors.errors import NoEffectError, SelectorError, UnsuitableTaskError, brief
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks import rendering
from icl_selectors.harness.tasks.leaks import check_field
from icl_selectors.harness.tasks.library import Library, check_kind
from icl_selectors.harness.tasks.own_rows import own_rows
from icl_selectors.harness.tasks.queries import QueryWriter, answers, doc_text
from icl_selectors.harness.tasks.questions import QuestionReader, frame, inputs_without_template, without_templates
from icl_selectors.selection.exclusions import fields_named
from icl_selectors.selection.last_check import LastCheck, Shown, Texts
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import checked_text
from icl_selectors.selection.query import Query


class TaskRows:
    """`queries[i]` is `docs[i]` as a selector sees it. `shared` tells whether the pool holds the docs themselves."""

    def __init__(self, task: Task, options: Options, seed: int, library: Library | None = None) -> None:
        check_kind(task)
        self.task = task
        compat.compile_templates_once()
        compat.accept_shot_templates(task)
        try:
            self._read(options, seed, library or Library())
        except SelectorError:
            raise
        except Exception as error:  # a task's own templates and functions can fail in any way
            raise UnsuitableTaskError(f"Its docs cannot be read ({brief(error)}).") from error

    def _read(self, options: Options, seed: int, library: Library) -> None:
        task = self.task
        self.docs = library.docs_of(task)
        if not rendering.uses_sampler(task, self.docs[0]):
            raise NoEffectError("It builds its prompts in its own code.")
        self.reader = QuestionReader(task, self.docs)
        self._texts = texts = [doc_text(task, doc) for doc in self.docs]
        self.pool = pool = library.pool_of(task, self.reader, texts, options, seed)
        writer = pool.query_writer or QueryWriter(task, options.query, self.docs, texts, self.reader.offers_choices)
        compared = [writer.write(task, doc, text) for doc, text in zip(self.docs, texts, strict=True)]
        writer.refuse_random_draws(task, self.docs, compared)
        if len(set(compared)) == 1 and all(row.input == compared[0] for row in pool.examples):
            raise NoEffectError("All its docs have the same text, so there is nothing to compare. Pass query=TEMPLATE.")

        self.questions = list(map(self.reader.read, self.docs, texts))
        if len(pool.readers) > 1:
            bare = self.untemplated
            self.questions = [pool.first_form(one, bare.get(one)) if one in bare else one for one in self.questions]
            del self.untemplated
        named = options.pool is not None
        self._in_own_split, self.shared, own = own_rows(task, self.reader, self.docs, self.questions, pool, named)
        self.fields = list(fields_named(options).values())
        for option, field in fields_named(options).items():
            check_field(task, [entry.doc for entry in pool.entries], self.docs, option, field, self.reader)
        self.queries = [
            self._query(number, checked_text(query, f"Doc {number}"), text, own[number])
            for number, (query, text) in enumerate(zip(compared, texts, strict=True))
        ]

    def _query(self, position: int, compared: str, text: str, never: set[Question]) -> Query:
        task, doc = self.task, self.docs[position]
        choices = sorted(self.reader.choices(doc) or ())
        delimiter, prefix = task.config.target_delimiter, frame(task, doc, task.config.gen_prefix)
        turn = task.build_qa_turn(q=text, gen_prefix=prefix or None, tgt_delim=delimiter, few_delim="")
        shown = "".join(message.to_text() for message in turn)
        endings: list[Request] = [(shown, delimiter + choice) for choice in choices]
        if task.multiple_input:
            endings = [(choice, f"{delimiter}{task.doc_to_target(doc)}") for choice in choices]
        return Query(
            compared,
            choices=choices,
            question=self.questions[position],
            never=tuple(never),
            doc_id=position,
            description=frame(task, doc, task.config.description),
            shown=shown,
            endings=endings,
            fields={field: doc.get(field) for field in self.fields},
        )

    def answers(self, position: int) -> list[str]:
        return answers(self.task, self.docs[position])

    def as_logged(self, position: int) -> Doc:
        """The doc as a samples file holds it."""
        return json.loads(json.dumps(self.docs[position], default=handle_non_serializable))

    def doc_digest(self, position: int) -> str:
        return cache.digest(self.as_logged(position))

    def copies_of(self, position: int) -> set[int]:
        """The positions in `pool.entries` of the rows that `twins=drop` keeps from this doc."""
        query = self.queries[position]
        return {row for question in (query.question, *query.never) for row in self.pool.copies.twins(question)}

    def last_check(self, excuse: str = "") -> LastCheck:
        """For positions in `docs` and in `pool.entries`."""
        entries = self.pool.entries

        def shown(task: Task, row: Doc, text: str, choices: Sequence[str] | None) -> Shown:
            around = (frame(task, row, template) for template in (task.config.description, task.config.gen_prefix))
            return Shown(text, list(map(str, choices or ())), "".join(around), row)

        def doc(position: int) -> Shown:
            task, row = self.task, self.docs[position]
            text = str(task.doc_to_target(row)) if task.multiple_input else self._texts[position]
            return shown(task, row, text, self.queries[position].choices)

        def shot(position: int) -> Shown:
            entry = entries[position]
            choices = entry.shot.choices or self.pool.readers[id(entry.shot.task)].choices(entry.doc)
            return shown(entry.shot.task, entry.doc, entry.shot.text, choices)

        return LastCheck(
            self.task.config.task, Texts(len(self.docs), doc), Texts(len(entries), shot), excuse, self.copies_of
        )

    def twins(self, position: int) -> int:
        """How many pool rows, besides its own in the evaluation split, ask its question."""
        return max(0, len(self.pool.copies.twins(self.questions[position])) - self._in_own_split)

    def has_near_copy(self, position: int, shots: Sequence[int]) -> bool:
        question = self.questions[position]
        question = self.untemplated.get(question, question)
        return any(question.is_near(self.pool.bare_question(shot)) for shot in shots)

    @cached_property
    def untemplated(self) -> dict[Question, Question]:
        return without_templates((self.reader, *asked) for asked in zip(self.docs, self.questions, strict=True))

    @cached_property
    def bare_inputs(self) -> dict[str, str]:
        docs = [*(entry.doc for entry in self.pool.entries), *self.docs]
        return inputs_without_template(docs, [*(row.input for row in self.pool.examples), *self.queries])
