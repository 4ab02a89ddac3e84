"""Selections through the cache, in fixed blocks of the evaluation split. A warm run does not even fit the selector."""

import functools
import json
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.cache import costs, live_code
from icl_selectors.errors import log
from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.adapter import ProtocolAdapter
from icl_selectors.selectors.base import BaseSelector


@functools.cache
def _code_digest() -> str:
    """Selections are tied to the code that made them, so that no release or local edit replays another's."""
    package = Path(__file__).parents[1]
    below = ("selectors", "selection", "training", "encoding", "core")
    files = [package / "examples.py", *(file for name in below for file in sorted((package / name).rglob("*.py")))]
    return cache.digest([file.read_text("utf-8") for file in files])


def _own_code(selector: BaseSelector[Any]) -> Any:
    """The selector's class and what its constructor set. None where that cannot stand for all that it depends on."""
    if isinstance(selector, ProtocolAdapter) or not selector.cached:
        return None
    try:
        return live_code.describe([type(selector), selector.stages.constructed_with])
    except (TypeError, ValueError, RecursionError) as error:
        log.warning(f"The shots of {selector.name} are not cached, since an edit to it could go unnoticed ({error}).")
        return None


class StoredSelections:
    """Wraps a selector that has its pool attached. Tasks that share the pool share one of these."""

    def __init__(self, selector: BaseSelector[Any]) -> None:
        self.selector = selector
        self.cold_seconds = 0.0
        own_code, prompts = _own_code(selector), selector.context.prompts
        self._key = cache.digest(_code_digest(), own_code, selector.stages.identity(), prompts and prompts.identity)
        self._memory: dict[str, Any] | None = {} if own_code is None else None
        self._fit: dict[str, Any] | None = None  # once it is made here

    def select(self, queries: Sequence[Query], wanted: Collection[int], k: int) -> dict[int, Selection]:
        """The shots of the `wanted` queries, by position. Only their blocks are computed."""
        self.selector.stages.check(k)
        every = self.selector.blocks(len(queries))
        slices = [every[number] for number in sorted({position // every[0].stop for position in wanted})]
        asked = [cache.digest(list(map(self._identity, queries[block]))) for block in slices]

        def keyed(fit: Any) -> dict[str, slice]:
            # The facts name the trained weights, so that the shots of two separate fits never mix.
            facts = {name: value for name, value in fit["value"].items() if name != "warnings"}
            return {
                cache.digest(self._key, facts, k, one.start, own): one for one, own in zip(slices, asked, strict=True)
            }

        if (fit := self._fit or self._read(self._key)) and all(map(self._read, blocks := keyed(fit))):
            self._recall(fit["value"])
        else:
            fit = self._fit = self._fit or self._store(self._key, self._learn)
            self._compute(blocks := keyed(fit), queries, k)
        entries = {key: self._read(key) for key in blocks}
        self.cold_seconds = fit["seconds"] + sum(entry["seconds"] for entry in entries.values())
        found = {
            position: Selection(*ranked)
            for key, block in blocks.items()
            for position, ranked in enumerate(entries[key]["value"], block.start)
        }
        return {position: found[position] for position in wanted}

    def _identity(self, query: Query) -> list[object]:
        rows_like = self.selector.pool.rows_like
        return [query.identity(), sorted(rows_like([query.question])), sorted(rows_like(query.never))]

    def _learn(self) -> dict[str, Any]:
        """The facts, without the warnings about this run's options: another run may share the fit."""
        earlier = len(self.selector.facts.get("warnings", ()))
        facts = json.loads(json.dumps(self.selector.learn().facts, default=str))
        return facts | {"warnings": facts.get("warnings", [])[earlier:]}

    def _compute(self, blocks: dict[str, slice], queries: Sequence[Query], k: int) -> None:
        def rank(key: str) -> None:
            block = queries[blocks[key]]
            self._store(key, lambda: [(one.ids, one.scores, one.fixed) for one in self.selector.select_block(block, k)])
            progress.update(len(block))

        todo = [query for key, block in blocks.items() if not self._read(key) for query in queries[block]]
        if todo and (stated := getattr(self.selector, "stated_cost", None)):
            log.info(f"{self.selector.context.task}: {stated(todo, k)}")
        with tqdm(total=len(todo), desc="Selecting", unit="doc", delay=2) as progress:
            cache.share({key: key for key in blocks}, done=lambda key: self._read(key) is not None, work=rank)

    def _recall(self, facts: dict[str, Any]) -> None:
        for warning in facts["warnings"]:
            self.selector.warn(warning)
        self.selector.facts.update({name: value for name, value in facts.items() if name != "warnings"})

    def _read(self, key: str) -> Any:
        return cache.read_json("selections", key) if self._memory is None else self._memory.get(key)

    def _store(self, key: str, compute: Callable[[], object]) -> dict[str, Any]:
        started = time.perf_counter()
        with costs.saved_seconds() as saved:
            value = compute()
        entry = {"value": value, "seconds": time.perf_counter() - started + sum(saved.values())}
        if self._memory is None:
            cache.write_json("selections", key, entry)
        else:
            self._memory[key] = entry
        return entry
