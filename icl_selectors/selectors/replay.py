"""The shots of an earlier run or export, for any model. This is how a published number is repeated."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from icl_selectors.errors import SelectorError
from icl_selectors.examples import Selection, prompt_places
from icl_selectors.selection.labels import Relabelling
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Row
from icl_selectors.selection.query import Query
from icl_selectors.selection.saved_shots import SavedDoc, SavedShots, read_saved_shots
from icl_selectors.selectors.base import Banned, BaseSelector


class ReplayOptions(Options):
    shots: str = Field(min_length=1, description="a run's results or samples file, its folder, or an export")


class ReplaySelector(BaseSelector[ReplayOptions]):
    """The shots of an earlier run or export. It loads no encoder."""

    name = "replay"
    learns_from_outputs = False
    cached = False
    saved: SavedShots | None = None  # a run reads them before the task, whose pool they name

    @property
    def block_size(self) -> int:
        return 1  # the earlier run may have had a limit

    def _resolve(self) -> None:
        saved = self.saved = self.saved or read_saved_shots(Path(self.options.shots).expanduser(), self.context.task)
        given = self.pool.given
        self._places = {row.number if isinstance(row, Row) else place: place for place, row in enumerate(given)}
        self._labels = Relabelling(saved.options.get("labels", "true"), self.pool.labels or (), saved.seed)
        self.facts["replayed"] = {"selector": saved.selector, "options": saved.options, "seed": saved.seed}

    def _idle_options(self) -> dict[str, str]:
        return dict.fromkeys(("fixed", "balance", "rerank", "rationales"), "the saved shots are shown as they are")

    @cached_property
    def _by_query(self) -> dict[str, SavedDoc]:
        return {doc.query: doc for doc in self._saved.docs}

    @property
    def _saved(self) -> SavedShots:
        assert self.saved
        return self.saved

    def select_block(self, queries: Sequence[Query], k: int) -> list[Selection]:
        """A saved row need not be the first of its copies, so this goes past the pool to the rows as given."""
        return [self._replay(query, k) for query in queries]

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        raise NotImplementedError("saved shots are not ranked again")

    def _replay(self, query: Query, k: int) -> Selection:
        saved = self._saved
        name = f"the query {query!r:.80}" if query.doc_id is None else f"doc {query.doc_id}"
        if (doc := saved.by_id.get(query.doc_id) if query.doc_id is not None else self._by_query.get(query)) is None:
            raise SelectorError(
                f"{saved.path} has no shots for {name}. It has {len(saved.docs):,} docs: use its --limit."
            )
        if doc.query != query:
            raise saved.changed(name, query, doc.query)
        ids = [self._place(name, *shot) for shot in zip(doc.ids, doc.inputs, doc.outputs, strict=True)]
        places = prompt_places(saved.options.get("order", "ascending"), saved.seed, query, len(ids), doc.fixed)
        best_first = sorted(range(len(ids)), key=places.__getitem__)[:k]
        ranked = Selection(ids, doc.scores).at(best_first)
        return Selection(ranked.ids, ranked.scores, min(doc.fixed, k))

    def _place(self, doc: str, number: int, text: str, output: str) -> int:
        if (place := self._places.get(number)) is None:
            raise self._saved.differs(f"row {number} of the pool, a shot of {doc}, is missing")
        row = self.pool.given[place]
        now: dict[str, Any] = {"input": row.input, "output": self._labels.of_shot(number, row.output)}
        for (part, value), before in zip(now.items(), (text, output), strict=True):
            if value != before:
                raise self._saved.changed(f"the {part} of row {number} of the pool, a shot of {doc},", value, before)
        return place
