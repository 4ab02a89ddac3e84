"""The second source of ranked shots: those of an earlier run or export. This is how a published number is repeated."""

from collections.abc import Collection, Sequence
from typing import Any, Self

from icl_selectors.core.scorer import Scorer
from icl_selectors.errors import SelectorError
from icl_selectors.examples import Example, Selection, prompt_places
from icl_selectors.selection import notes
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.labels import Relabelling
from icl_selectors.selection.options import Options
from icl_selectors.selection.pool import Pool, Row
from icl_selectors.selection.protocols import Configured, Cost
from icl_selectors.selection.query import Query
from icl_selectors.selection.saved_shots import SavedShots


class Replay:
    """A `ShotSource`. A saved row need not be the first of its copies, so it goes by the rows as they were given."""

    cold_seconds = 0.0

    def __init__(self, selector: Configured, saved: SavedShots) -> None:
        self.selector, self.saved, pool = selector, saved, selector.pool
        self._places = {row.number if isinstance(row, Row) else place: place for place, row in enumerate(pool.given)}
        self._labels = Relabelling(saved.options.get("labels", "true"), pool.labels or (), saved.seed)
        self._by_query = {doc.query: doc for doc in saved.docs}

    @classmethod
    def of(cls, selector: Configured, saved: SavedShots, rows: Sequence[Example], context: FitContext) -> Self:
        selector._take_pool(Pool(rows, selector.options.pool_size, selector.seed), context)
        selector.facts["replayed"] = saved.origin
        notes.report_merged(context.task or selector.name, selector.pool)
        idle = [name for name in Options.model_fields if not Options.traits(name).replayed]
        notes.warn_of_idle(selector, dict.fromkeys(idle, "the saved shots are shown as they are"))
        return cls(selector, saved)

    def recorded_options(self) -> dict[str, Any]:
        return self.selector.options.model_dump() | {"folds": None}

    def check(self, k: int) -> None:
        if k > self.saved.shots:
            raise SelectorError(
                f"{self.saved.path} has {self.saved.shots} shots for each doc, not {k}. Leave --num_fewshot out."
            )

    def learn(self) -> Self:
        return self

    def scorers(self) -> list[Scorer]:
        return []

    def uncached_cost(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[str, Cost]:
        return {}

    def select(self, queries: Sequence[Query], k: int) -> list[Selection]:
        return [self._replay(query, k) for query in queries]

    def select_docs(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[int, Selection]:
        self.check(k)
        return {position: self._replay(queries[position], k) for position in wanted}

    def _replay(self, query: Query, k: int) -> Selection:
        saved = self.saved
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
            raise self.saved.differs(f"row {number} of the pool, a shot of {doc}, is missing")
        row = self.selector.pool.given[place]
        now: dict[str, Any] = {"input": row.input, "output": self._labels.of_shot(number, row.output)}
        for (part, value), before in zip(now.items(), (text, output), strict=True):
            if value != before:
                raise self.saved.changed(f"the {part} of row {number} of the pool, a shot of {doc},", value, before)
        return place
