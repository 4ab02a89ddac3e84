"""The shots that a selector ranks for one task, before any model is known."""

import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from icl_selectors import cache
from icl_selectors.core.record import Record
from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import log
from icl_selectors.examples import Selection
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.run.configuring import drop_unfit_controls, selector_for
from icl_selectors.harness.run.fit_context import fit_context
from icl_selectors.harness.run.rationales import Rationales
from icl_selectors.harness.run.replaying import check_replay
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.shots import Shot
from icl_selectors.harness.tasks.splits import other_splits
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.labels import Relabelling
from icl_selectors.selection.lessons import lessons_of
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.saved_shots import SavedShots
from icl_selectors.selection.stored import StoredSelections
from icl_selectors.selectors.base import BaseSelector
from icl_selectors.selectors.registry import Sampler
from icl_selectors.selectors.replay import ReplaySelector


class TaskSelection:
    """Construction reads the task and `attach` checks the pool against the selector. `select` does the work."""

    _stored: StoredSelections

    def __init__(
        self, task: Task, sampler: Sampler, options: Mapping[str, Any], seed: int, library: Library | None = None
    ) -> None:
        started = time.perf_counter()
        self.name: str = task.config.task
        self.selector = selector_for(task, sampler, options, seed)
        self.seed = self.selector.seed
        self.rows = rows = TaskRows(task, self.selector.options, self.seed, library)
        ignored = drop_unfit_controls(self.selector, rows)
        self.options = self.selector.options
        self.relabelling = Relabelling(self.options.labels, rows.pool.labels or (), self.seed)
        self.ranked: dict[int, Selection] = {}
        given = sampler.options.given() if isinstance(sampler, BaseSelector) else {}
        self.record = Record(
            status="selected",
            selector=self.selector.name,
            given_options=given | dict(options),
            seed=seed if self.seed == seed % 2**63 else self.seed,
            encoder_revision=None,
            controls_ignored=ignored,
            pool_is_evaluation_split=rows.shared,
            pool_sources=rows.pool.sizes,
            pool_digest=rows.pool.digest,
            unusable_rows=rows.pool.unusable_rows,
            rows_without_answer=rows.pool.rows_without_answer,
        )
        self._rationales: Rationales | None = None
        self._saved_seconds = 0.0
        if isinstance(self.selector, ReplaySelector):
            self._show_saved_rationales(self.selector.saved)
        elif self.options.rationales:
            self._rationales = Rationales(rows, self.options, self.seed)
        self.record.seconds = time.perf_counter() - started

    def _show_saved_rationales(self, saved: SavedShots | None) -> None:
        if saved and (texts := saved.rationales()):
            rows = enumerate(self.rows.pool.examples)
            written = {position: texts[row.number] for position, row in rows if row.number in texts}
            self.rows.pool = self.rows.pool.with_rationales(written, keep_others=True)
            self.record.rationales = saved.written

    def write_rationales(self, scorer: Scorer | None) -> None:
        """Narrows the pool to the rows that have one, if they are asked for and not yet written."""
        if self._rationales is None or self.record.rationales:
            return
        self.rows.pool, self.record.rationales, self._saved_seconds = self._rationales.write(scorer)
        sampled = {name: value for name, value in self.options.given().items() if name != "pool_size"}
        self.selector.configure(self.seed, sampled)  # the sample was drawn before the LM answered it

    @property
    def sharing_key(self) -> Hashable:
        """Equal for the tasks that one fit can serve."""
        if not self.learns_across_tasks:
            return self.pool_key
        of_training = {name: value for name, value in self.options.given().items() if name not in Options.model_fields}
        return self.selector.name, cache.digest(of_training), self.seed

    @property
    def pool_key(self) -> Hashable:
        """Equal for the tasks that one selector can serve."""
        alone = self.name if isinstance(self.selector, ReplaySelector) or self._rationales else None
        return id(self.rows.pool), self.selector.name, cache.digest(self.options.given()), self.rows.shared, alone

    @property
    def learns_across_tasks(self) -> bool:
        return getattr(self.selector, "learns_across_tasks", False) and not self.options.checkpoint

    @property
    def saved_shots(self) -> int:
        return self.selector.saved.shots if isinstance(self.selector, ReplaySelector) and self.selector.saved else 0

    def attach(
        self, scorer: Scorer | None, others: Sequence["TaskSelection"] = (), own_checkpoint: bool = False
    ) -> None:
        """`others` share the fit, which learns from none of their docs either."""
        started, by_pool = time.perf_counter(), defaultdict(list)
        for selection in (self, *others):
            selection.write_rationales(scorer)
            by_pool[selection.pool_key].append(selection)
        groups = list(by_pool.values())
        contexts = [fit_context([selection.rows for selection in group], scorer, own_checkpoint) for group in groups]
        if len(groups) > 1:
            pools = [
                Pool(first.rows.pool.examples, first.selector.options.pool_size, self.seed) for first, *_ in groups
            ]
            if lessons := lessons_of(list(zip(pools, contexts, strict=True))):
                # The lessons hold no doc, so even a pool that does needs no folds.
                contexts = [replace(context, lessons=lessons, holds_docs=False) for context in contexts]
        for group, context in zip(groups, contexts, strict=True):
            selector = group[0].selector.attach(group[0].rows.pool.examples, context)
            stored = StoredSelections(selector)
            for selection in group:
                selection.selector, selection._stored = selector, stored
        self.record.seconds += time.perf_counter() - started

    def select(self, positions: Sequence[int], shots: int) -> None:
        """Rank for these docs of the evaluation split, into `ranked`. Its ids are positions in `rows.pool`."""
        started, selector, record = time.perf_counter(), self.selector, self.record
        self.ranked = self._stored.select(self.rows.queries, positions, shots)
        if isinstance(selector, ReplaySelector):
            check_replay(selector, self.rows, self.ranked, shots)
        record.update(selector.facts)
        record.options, record.shots_requested = selector.recorded_options(), shots
        record.pool_size = len(selector.pool)
        record.merged_rows, record.merged_rows_that_disagree = selector.pool.merged, selector.pool.disagreeing
        if self._rationales:
            asked = self._rationales.distinct
            record.options["pool_size"] = self.options.pool_size
            record.merged_rows, record.merged_rows_that_disagree = asked.merged, asked.disagreeing
        record.cold_seconds = round(record.seconds + self._saved_seconds + self._stored.cold_seconds, 3)
        record.seconds = round(record.seconds + time.perf_counter() - started, 3)
        self._warn_of_small_pool(shots)

    def _warn_of_small_pool(self, shots: int) -> None:
        size, problems = self.record.pool_size, []
        if (fewest := min((len(ranked.ids) for ranked in self.ranked.values()), default=shots)) < shots:
            problems.append(f", too few for {shots} shots. Some docs get only {fewest}")
        if size - self.rows.shared <= shots:
            splits = ", ".join(f"{name} ({rows:,} rows)" for name, rows in other_splits(self.rows.task).items())
            others = f"The task's other splits are {splits}: name one" if splits else "Name a larger one"
            problems.append(f". Every doc gets them all, so only their order changes. {others} with pool=")
        if problems:
            log.warning(f"{self.name}: the pool has {size} distinct rows{''.join(problems)}.")

    def shot(self, position: int) -> Shot:
        """A row of the pool as prompts show it."""
        pool = self.rows.pool
        shot = pool.entries[position].shot
        return replace(shot, answer=self.relabelling.of_shot(pool.examples[position].number, shot.answer))

    def fingerprint(self) -> str:
        """Changes whenever one of its prompts, or what is recorded of it, could."""
        rows, options = self.rows, self.options
        docs = [(rows.docs[position], ranked.ids, ranked.fixed) for position, ranked in self.ranked.items()]
        shown = [options.order, options.max_tokens, options.labels, self.seed, rows.pool.identity, docs]
        return cache.digest(*shown, *filter(None, [self.record.rationales]))

    def drop_selector(self) -> None:
        """Let go of its vectors, which may be on the GPU."""
        del self.selector, self._stored
