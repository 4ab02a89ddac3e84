"""A task whose shots are those of an earlier run. It must still be the task that was saved."""

import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection
from icl_selectors.harness.run.configuring import Setup
from icl_selectors.harness.run.task_selection import TaskSelection
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.options import Options
from icl_selectors.selection.query import Query
from icl_selectors.selection.replay import Replay
from icl_selectors.selection.saved_shots import prompt_settings
from icl_selectors.selectors.front import Front
from icl_selectors.selectors.registry import Sampler, make_selector, selector_class
from icl_selectors.selectors.replay import ReplaySelector


def selection_kind(sampler: Sampler) -> type[TaskSelection]:
    """The one place that tells a replay from a method."""
    return ReplayedTask if issubclass(selector_class(sampler), ReplaySelector) else TaskSelection


class ReplayedTask(TaskSelection):
    restores_shots = True

    @property
    def pool_key(self) -> Hashable:
        return id(self)

    def source_for(self, context: FitContext) -> Replay:
        source = _CheckedReplay.of(self.selector, self._saved, self.rows.pool.examples, context)
        source.rows = self.rows
        return source

    def select(self, positions: Sequence[int], shots: int) -> None:
        saved = ((position, self._saved.by_id.get(position)) for position in positions)
        lacking = {position: min(doc.trimmed, shots - len(doc.ids)) for position, doc in saved if doc}
        self.lost = {position: count for position, count in lacking.items() if count > 0}
        if self.lost:
            self.selector.warn(
                f"{len(self.lost):,} of {len(positions):,} docs lost shots in the saved run, whose model had no room "
                "for them. They lack them here too."
            )
        super().select(positions, shots)

    def doubts_about(self, settings: Mapping[str, Any]) -> list[str]:
        now = prompt_settings(
            settings["apply_chat_template"], settings["fewshot_as_multiturn"], settings["system_instruction"]
        )
        return [
            f"the saved run had {name}={before!r:.80}, and this one has {now[name]!r:.80}, so its prompts differ."
            for name, before in (self._saved.prompt_settings or {}).items()
            if now.get(name, before) != before
        ]

    def _configured(self, setup: Setup) -> Front[Any]:
        """The saved shots are read before the task, whose pool they name."""
        asked: Any = make_selector(setup.sampler, **setup.given)
        self._saved = saved = asked.read(self.name)
        self.default_shots = saved.shots
        restored = {
            name: saved.options[name]
            for name, field in Options.model_fields.items()
            if Options.traits(name).replayed and saved.options.get(name, field.default) != field.default
        }
        for name, value in restored.items():
            safe = Options.is_harmless(name, value) or Options.is_plain_template(name, value)
            if not safe and value not in (setup.presets.get(name), setup.given.get(name)):
                raise SelectorError(
                    f"The saved shots used {name}={value!r}, which could run code. If you trust it, pass it too."
                )
        return make_selector(asked, seed=saved.seed, **restored | setup.given)

    def _unwritten_rationales(self) -> None:
        if texts := self._saved.rationales():
            rows = enumerate(self.rows.pool.examples)
            written = {position: texts[row.number] for position, row in rows if row.number in texts}
            self.rows.pool = self.rows.pool.with_rationales(written, keep_others=True)
            self.record.rationales = self._saved.written


class _CheckedReplay(Replay):
    """A replay checks each shot. This checks the docs and the rest of the pool too."""

    rows: TaskRows

    def select_docs(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[int, Selection]:
        ranked, saved, rows, pool = super().select_docs(queries, wanted, k), self.saved, self.rows, self.rows.pool
        for position in ranked:
            before, now = saved.by_id[position], rows.as_logged(position)
            for field, value in (before.doc or {}).items():
                if json.dumps(now.get(field)) != json.dumps(value):
                    raise saved.changed(f"{field} of doc {position}", now.get(field), value)
            if before.doc_digest not in (None, rows.doc_digest(position)):
                raise saved.differs(f"doc {position} has its old query, but another of its fields has changed")
        sizes = pool.sizes
        if saved.pool_sources and list(sizes.values()) != list(saved.pool_sources.values()):
            raise saved.differs(f"the pool has {_rows(sizes)}, and had {_rows(saved.pool_sources)}")
        if saved.pool_digest not in (None, pool.digest):
            raise saved.differs(
                f"the pool ({', '.join(sizes)}) differs in a row that is no shot, or in the shots' template"
            )
        return ranked


def _rows(sizes: Mapping[str, int]) -> str:
    return " and ".join(f"{size:,} rows of {name}" for name, size in sizes.items())
