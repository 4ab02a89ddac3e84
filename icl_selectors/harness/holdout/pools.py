"""All the pools that one task may be given, and which of their rows are copies of some docs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from icl_selectors.core.pairs import parse_options
from icl_selectors.errors import UnsuitableTaskError
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks.fields import text_and_gold_fields
from icl_selectors.harness.tasks.library import Library
from icl_selectors.harness.tasks.queries import answers, doc_text
from icl_selectors.harness.tasks.sources import Source
from icl_selectors.harness.tasks.splits import is_evaluation_split, splits_of
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.options import Options

POOL_SIZE = 100_000  # so of a larger pool, a sample of twice as many rows is read, and only those are kept

DOC_READERS = ("test_docs", "validation_docs")  # a task gets its docs from one of these

RowId = tuple[str, int]  # a source's name, and a row's number in it
Usable = dict[Source, set[int]]  # the rows that were read as shots, and so were checked for copies


class Pools:
    """By the value of `pool=`, where None is the task's own. Only the questions of its docs have a say in anything."""

    def __init__(
        self, task: Task, names: Sequence[str], query: str | None, seed: int, library: Library, usable: Usable
    ) -> None:
        """`usable` is filled in here. Tasks share it, as they may share a source."""
        preset = parse_options((task.get_config("metadata") or {}).get("fewshot_sampler_args"))
        self.task, self.preset, self._seed = task, preset.get("pool"), seed
        self._query = query or preset.get("query")
        self.sources: dict[str | None, Sequence[Source]] = {}
        self.refusals: dict[str | None, UnsuitableTaskError] = {}
        self._usable = usable
        self.evaluation_rows: set[RowId] = set()  # the task's docs, and their copies
        self.has_labels = False
        for name in dict.fromkeys([*names, self.preset, None]):
            try:
                self._add(name, self._read(name, library))
            except UnsuitableTaskError as error:
                self.refusals[name] = error
        if not self.sources:
            raise next(iter(self.refusals.values()))

    def _read(self, name: str | None, library: Library) -> TaskRows:
        options = Options.parse("tune", {"pool": name, "query": self._query, "pool_size": POOL_SIZE})
        return TaskRows(self.task, options, self._seed, library)

    def _add(self, name: str | None, rows: TaskRows) -> None:
        self.sources[name] = sources = rows.pool.sources
        self.has_labels |= rows.pool.labels is not None
        if new := {source: set[int]() for source in sources if source not in self._usable}:
            for entry in rows.pool.entries:
                new.get(entry.source, set()).add(entry.row)
            self._usable |= new
        self.evaluation_rows.update(*_copies(rows))
        for source in sources:
            if source.task is self.task and is_evaluation_split(self.task, source.split):
                self.evaluation_rows |= {(source.name, number) for number in source.rows}

    def rows_of(self, source: Source, barred: set[RowId]) -> dict[int, Doc]:
        return {row: source.rows[row] for row in sorted(self._usable[source]) if (source.name, row) not in barred}

    def size(self, source: Source, barred: set[RowId]) -> int:
        usable = self._usable[source]
        return len(usable) - sum(name == source.name and row in usable for name, row in barred)

    def lender(self, barred: set[RowId]) -> Source:
        """The source that rows are held out of: the largest that is no other task's, and a named one if there is."""
        named = [source for name, sources in self.sources.items() if name for source in sources]
        mine = [source for source in named if source.task is self.task or not source.described]
        for sources in (mine, self.sources.get(None, [])):
            sizes = {source: self.size(source, barred) for source in sources}
            if max(sizes.values(), default=0) > 1:
                return max(sizes, key=sizes.__getitem__)
        raise UnsuitableTaskError(
            "It has no rows to hold out but its own docs, and to tune on those would be to tune on the test set. "
            "Name other rows of this task with --options pool=SPLIT or pool=FILE."
        )

    def as_docs(self, source: Source) -> dict[int, Doc]:
        """A split that is processed in another way for shots is processed anew, and so has numbers of its own."""
        task, process = self.task, self.task.config.process_docs
        if source.split not in splits_of(task) or process is task.fewshot_cfg.process_docs:
            return dict(source.rows)
        rows = task.dataset[source.split]
        return dict(enumerate(process(rows) if process else rows))

    def can_score(self, doc: Doc) -> bool:
        """Shots that are written into a task's file often have other fields, and reasoning in place of an answer."""
        with suppress(Exception):  # a task's own templates and functions can fail in any way
            doc_text(self.task, doc)
            return doc.keys() >= self._needed_fields and any(map(str.strip, answers(self.task, doc)))
        return False

    @cached_property
    def _needed_fields(self) -> set[str]:
        return set().union(*text_and_gold_fields(self.task, self.task.task_docs[0]))

    def copies_of(self, docs: list[Doc], source: Source, library: Library) -> list[set[RowId]]:
        """For each of these docs of `source`, the rows that a run would keep from it if it were evaluated."""
        changes: list[tuple[Any, str, object]] = [(self.task, name, lambda: docs) for name in DOC_READERS]
        if source.split:  # so that rows which `process_docs` made from the same row as a doc count too
            changes.append((self.task.config, "test_split", source.split))
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(compat.replaced(*change))
            found = [list(_copies(self._read(name, library))) for name in self.sources]
        return [set().union(*in_each_pool) for in_each_pool in zip(*found, strict=True)]


def _copies(rows: TaskRows) -> Iterator[set[RowId]]:
    for position in range(len(rows.docs)):
        entries = map(rows.pool.entries.__getitem__, rows.copies_of(position))
        yield {(entry.source.name, entry.row) for entry in entries}
