"""One task's rows and its ranked shots, before any model is known."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from icl_selectors import cache
from icl_selectors.core.record import Record
from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import log
from icl_selectors.examples import Selection
from icl_selectors.harness.protocols import Task
from icl_selectors.harness.run.configuring import Setup, unfit_controls, without_options
from icl_selectors.harness.run.pool_notes import named_pool_warnings
from icl_selectors.harness.run.rationales import Rationales
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.shots import Shot
from icl_selectors.harness.tasks.splits import other_splits
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.exclusions import under_rules
from icl_selectors.selection.labels import Relabelling
from icl_selectors.selection.protocols import ShotSource
from icl_selectors.selectors.front import Front
from icl_selectors.selectors.registry import Sampler


class TaskSelection:
    """Construction reads the task, `sharing.attach` gives it its `source`, and `select` does the work."""

    source: ShotSource
    restores_shots: ClassVar[bool] = False  # it has `default_shots`, which go before the task's own number
    default_shots = 0

    def __init__(
        self,
        task: Task,
        sampler: Sampler,
        options: Mapping[str, Any],
        seed: int,
        library: Library | None = None,
        *,
        rows: TaskRows | None = None,
    ) -> None:
        """`rows` are the task's, where they have been read and written already."""
        started, setup = time.perf_counter(), Setup(task, sampler, options, seed)
        self.name: str = task.config.task
        selector = self._configured(setup)
        self.seed = selector.seed
        unread = rows is None
        self.rows = rows = rows or TaskRows(task, selector.options, self.seed, library)
        ignored = unfit_controls(selector.options, rows)
        self.selector = without_options(selector, ignored) if ignored else selector
        self.options = self.selector.options
        self.relabelling = Relabelling(self.options.labels, rows.pool.labels or (), self.seed)
        self.ranked: dict[int, Selection] = {}
        self.lost: dict[int, int] = {}  # by doc, shots that were trimmed before they came to be ranked
        self.record = Record(
            status="selected",
            selector=selector.name,
            given_options=setup.given,
            default_options=setup.needless(selector.options),
            seed=seed if self.seed == seed % 2**63 else self.seed,
            encoder_revision=None,
            controls_ignored=ignored,
            pool_is_evaluation_split=rows.shared,
            pool_sources=rows.pool.sizes,
            pool_digest=rows.pool.digest,
            unusable_rows=rows.pool.unusable_rows,
            rows_without_answer=rows.pool.rows_without_answer,
        )
        self._rationales = self._unwritten_rationales() if unread else None
        self.record.seconds = self.record.cold_seconds = time.perf_counter() - started

    @property
    def pool_key(self) -> Hashable:
        """Equal for the tasks that one source of shots can serve."""
        alone = self.name if self._rationales else None
        return id(self.rows.pool), self.selector.name, cache.digest(self.options.given()), self.rows.shared, alone

    def write_rationales(self, scorer: Scorer | None) -> None:
        """Narrows the pool to the rows that have one, if they are asked for and not yet written."""
        if self._rationales and not self.record.rationales:
            self.rows.pool, self.record.rationales, saved = self._rationales.write(scorer)
            self.record.cold_seconds += saved

    def source_for(self, context: FitContext) -> ShotSource:
        return self.selector._shot_source(self.rows.pool.examples, context)

    def select(self, positions: Sequence[int], shots: int) -> None:
        """Rank for these docs of the evaluation split, into `ranked`. Its ids are positions in `rows.pool`."""
        started, record, pool = time.perf_counter(), self.record, self.source.selector.pool
        self.ranked = self.source.select_docs(self.rows.queries, positions, shots)
        record.update(self.source.selector.facts)
        record.options, record.shots_requested, record.pool_size = self.source.recorded_options(), shots, len(pool)
        whole = self._rationales.distinct if self._rationales else pool
        record.merged_rows, record.merged_rows_that_disagree = whole.merged, whole.disagreeing
        record.cold_seconds = round(record.cold_seconds + self.source.cold_seconds, 3)
        record.seconds = round(record.seconds + time.perf_counter() - started, 3)
        self._warn_of_small_pool(shots)
        for warning in named_pool_warnings(self.rows, self.options.pool) if self.options.pool else ():
            record.warnings = [*record.warnings, warning]
            log.warning(f"{self.name}: {warning}")

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.record.seconds += time.perf_counter() - started
        self.record.cold_seconds += time.perf_counter() - started

    def shot(self, position: int) -> Shot:
        """A row of the pool as prompts show it."""
        pool = self.rows.pool
        shot = pool.entries[position].shot
        answer = self.relabelling.of_shot(pool.examples[position].number, shot.answer)
        return shot if answer == shot.answer else replace(shot, answer=answer)

    def fingerprint(self) -> str:
        """Changes whenever one of its prompts, or what is recorded of it, could."""
        rows, options = self.rows, self.options
        docs = [(rows.docs[position], ranked.ids, ranked.fixed) for position, ranked in self.ranked.items()]
        showing = options.of_step("showing")
        numbering = [rows.pool.digest, list(rows.pool.sizes.values())]
        return cache.digest(showing, self.seed, rows.pool.identity, numbering, docs, self.lost, self.record.rationales)

    def doubts_about(self, settings: Mapping[str, Any]) -> list[str]:
        """What to warn of under these prompt settings of lm-eval's."""
        return []

    def drop_selector(self) -> None:
        """Let go of its vectors, which may be on the GPU."""
        del self.selector, self.source

    def _configured(self, setup: Setup) -> Front[Any]:
        return setup.selector()

    def _unwritten_rationales(self) -> Rationales | None:
        return Rationales(self.rows, self.options, self.seed) if self.options.rationales else None

    def _warn_of_small_pool(self, shots: int) -> None:
        size, problems = self.record.pool_size, []
        counts = [len(ranked.ids) + self.lost.get(position, 0) for position, ranked in self.ranked.items()]
        self.record.docs_short_of_shots = short = sum(count < shots for count in counts)
        if short:
            problems.append(
                f", too few for {shots} shots{under_rules(self.options)}. Some docs get only {min(counts)}: "
                f"{short:,} of {len(counts):,} are short"
            )
        if size - self.rows.shared <= shots:
            splits = ", ".join(f"{name} ({rows:,} rows)" for name, rows in other_splits(self.rows.task).items())
            others = f"The task's other splits are {splits}: name one" if splits else "Name a larger one"
            problems.append(f". Every doc gets them all, so only their order changes. {others} with pool=")
        if problems:
            log.warning(f"{self.name}: the pool has {size} distinct rows{''.join(problems)}.")
