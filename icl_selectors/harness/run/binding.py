"""Gives a task its selected shots for the length of one evaluation."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from icl_selectors.core.record import Record
from icl_selectors.errors import log
from icl_selectors.examples import prompt_places
from icl_selectors.harness.patching.compat import replaced
from icl_selectors.harness.protocols import LM, Doc
from icl_selectors.harness.run import records
from icl_selectors.harness.run.budget import Budget
from icl_selectors.harness.run.symbols import choices_as_symbols
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.harness.run.trimming import Fit, fit_shots
from icl_selectors.harness.tasks.rendering import render
from icl_selectors.selection.last_check import excuse_for


class Binding:
    """`settings` are the harness's prompt settings: the system instruction and the chat template."""

    def __init__(self, selection: TaskSelection, lm: LM, settings: dict[str, Any]) -> None:
        self._selection, self._rows, self._settings = selection, selection.rows, settings
        self._budget = Budget(lm, selection.options.max_tokens)
        self._fits: dict[int, Fit] = {}  # by doc
        self._last_check = self._rows.last_check(excuse_for(selection.options.twins, replayed=selection.restores_shots))
        # Here the continuation is the gold answer, whose length should not decide how many shots a doc gets.
        scores_gold = self._rows.task.OUTPUT_TYPE == "loglikelihood"
        self._longest_answer = self._rows.pool.longest_answer if scores_gold else None
        self._doubts = selection.doubts_about(settings)
        for doubt in self._doubts:
            log.warning(f"{selection.name}: {doubt}")
        if (asked := selection.options.max_tokens) and asked != self._budget.limit:
            log.warning(
                f"{selection.name}: the option max_tokens has no effect, because the model takes only "
                f"{self._budget.limit} tokens."
            )

    @contextmanager
    def bound(self) -> Iterator[None]:
        task, docs, positions = self._rows.task, self._rows.docs, sorted(self._selection.ranked)
        position_of = {id(docs[position]): position for position in positions}
        build = task.build_all_requests

        def doc_iterator(*, rank: int = 0, world_size: int = 1, **_limits: object) -> Iterator[tuple[int, Doc]]:
            return itertools.islice(enumerate(docs[position] for position in positions), rank, None, world_size)

        def build_uncached(**arguments: Any) -> None:
            # The request cache's key knows nothing of selectors, so our prompts must neither enter nor come from it.
            build(**{**arguments, "cache_requests": False, "rewrite_requests_cache": False})
            if arguments["rank"] == 0:
                for position in set(positions) - self._fits.keys():
                    self._prompt(position)  # another rank's doc, which the record covers too
                self._last_check.warn()

        with (
            replaced(task, "doc_iterator", doc_iterator),
            replaced(task, "build_all_requests", build_uncached),
            replaced(task, "fewshot_context", lambda doc, **_settings: self._prompt(position_of[id(doc)])),
            choices_as_symbols(self._rows, self._selection.relabelling),
        ):
            yield

    def record(self, samples: Sequence[dict[str, Any]]) -> Record:
        """Add each doc's shots to its logged samples, and give the task's entry for the results file."""
        selection = self._selection
        places = {position: self._places(position, self._fits[position].kept) for position in selection.ranked}
        by_doc = records.of_docs(selection, places, self._fits)
        for sample in samples:
            sample.update(records.under_filter(selection, sample["doc_id"], by_doc[sample["doc_id"]], sample["filter"]))
        record = records.of_task(selection, list(by_doc.values()), samples, self._budget)
        return record.model_copy(update={"warnings": [*record.warnings, *self._doubts]}) if self._doubts else record

    def _places(self, position: int, kept: Sequence[int]) -> list[int]:
        """In prompt order. That depends on the kept shots alone, so a replay can tell their ranking from it."""
        selection, query = self._selection, self._rows.queries[position]
        fixed = sum(place < selection.ranked[position].fixed for place in kept)
        return [kept[one] for one in prompt_places(selection.options.order, selection.seed, query, len(kept), fixed)]

    def _prompt(self, position: int) -> Any:
        """The doc's prompt, with as many of its best shots as fit."""
        selection, task, pool = self._selection, self._rows.task, self._rows.pool
        doc, ranked = self._rows.docs[position], selection.ranked[position].ids
        shots = [selection.shot(row) for row in ranked]

        @functools.cache
        def prompt(*kept: int) -> Any:
            places = self._places(position, kept)
            rows = [pool.entries[ranked[place]].doc for place in places]
            return render(task, doc, rows, [shots[place] for place in places], **self._settings)

        def too_long(kept: Sequence[int]) -> bool:
            requests = task.construct_requests(
                doc=doc,
                ctx=prompt(*kept),
                metadata=(selection.name, position, 1),
                apply_chat_template=self._settings["apply_chat_template"],
                chat_template=self._settings["chat_template"],
            )
            return not self._budget.fits(requests if isinstance(requests, list) else [requests], self._longest_answer)

        fit = Fit(range(len(ranked))) if self._budget.limit is None else fit_shots(len(ranked), too_long)
        self._fits[position] = fit
        self._last_check.check(position, [ranked[place] for place in fit.kept])
        return prompt(*fit.kept)
