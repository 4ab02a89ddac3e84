"""Each query's shots as a record, for JSON Lines and for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from icl_selectors.analysis.sources import Source
from icl_selectors.core.copies import Question, normal_form
from icl_selectors.core.escaping import visible
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import Selection, prompt_places
from icl_selectors.selection.exclusions import under_rules
from icl_selectors.selection.labels import NO_LABELS, Relabelling
from icl_selectors.selection.last_check import LastCheck, Shown, Texts, excuse_for
from icl_selectors.selection.notes import warn_of_idle
from icl_selectors.selection.protocols import Configured, ShotSource
from icl_selectors.selection.query import Query
from icl_selectors.selection.saved_shots import EXPORT_FORMAT


def pick(
    source: Source, shot_source: ShotSource, docs: Sequence[int], typed: Sequence[str], shots: int
) -> Iterator[dict[str, Any]]:
    """The records of these docs, then of the typed queries."""
    selector = shot_source.selector
    header = {
        "format_version": EXPORT_FORMAT,
        "source": source.name,
        "selector": selector.name,
        "options": shot_source.recorded_options(),
        "seed": selector.seed,
        "shots_requested": shots,
    }
    if rows := source.task:
        header |= {"pool_digest": rows.pool.digest, "pool_sources": rows.pool.sizes}
    warn_of_idle(selector, {"max_tokens": "pick writes no prompt"})
    relabelling = Relabelling(selector.options.labels, selector.pool.labels or (), selector.seed)
    if selector.options.labels != "true" and not selector.pool.labels:
        raise SelectorError(f"labels={selector.options.labels} needs class labels, but {NO_LABELS}.")
    picked: list[tuple[int | None, str, Selection]] = []
    if docs:
        check = _last_check(source, excuse_for(selector.options.twins, replayed="replayed" in selector.facts))
        for position, ranked in source.select(shot_source, docs, shots).items():
            check.check(position, ranked.ids)
            picked.append((position, source.queries[position], ranked))
        check.warn()
    if typed:
        picked += [
            (None, *pair) for pair in zip(typed, shot_source.select(_typed(selector, typed), shots), strict=True)
        ]
    if short := [len(ranked.ids) for *_, ranked in picked if len(ranked.ids) < shots]:
        log.warning(
            f"The pool has too few distinct rows for {shots} shots{under_rules(selector.options)}. Some queries get "
            f"only {min(short)}: {len(short):,} of {len(picked):,} are short."
        )
    for doc, query, ranked in picked:
        places = prompt_places(selector.options.order, selector.seed, query, len(ranked.ids), ranked.fixed)
        shown = ranked.at(places)
        examples = [source.examples[shot] for shot in shown.ids]
        record = header | {
            "doc_id": doc,
            "query": query,
            "ids": [example.number for example in examples],
            "scores": shown.scores,
            "ranks": [place + 1 for place in places],
            "inputs": [example.input for example in examples],
            "outputs": [relabelling.of_shot(example.number, example.output) for example in examples],
            "fixed": ranked.fixed,
        }
        if rows:
            record |= rows.pool.origins(shown.ids) | {"doc_digest": None if doc is None else rows.doc_digest(doc)}
        yield record


def _last_check(source: Source, excuse: str) -> LastCheck:
    if source.task:
        return source.task.last_check(excuse)
    docs = Texts(len(source.queries), lambda position: Shown(source.queries[position]))
    pool = Texts(len(source.examples), lambda position: Shown(source.examples[position].input))
    return LastCheck(source.name, docs, pool, excuse)


def _typed(selector: Configured, texts: Sequence[str]) -> list[Query]:
    """A typed query stands for the text that is compared, and not for a whole question in the task's template."""
    pool, wanted = selector.pool, {normal_form(text): list[Question]() for text in texts}
    for text, question in zip(pool.inputs, pool.questions, strict=True) if selector.options.twins == "drop" else ():
        wanted.get(normal_form(text), []).append(question)
    return [Query(text, never=wanted[normal_form(text)]) for text in texts]


def as_text(record: dict[str, Any]) -> str:
    title = "Query" if record["doc_id"] is None else f"Doc {record['doc_id']}"
    lines = [f"{title}: {record['query']}", f"{'rank':>6} {'id':>7} {'score':>9}  shot"]
    columns = (record[name] for name in ("ranks", "ids", "scores", "inputs", "outputs"))
    for rank, row, score, question, answer in zip(*columns, strict=True):
        numbers = f"{rank:>6} {row:>7} {score:>9.4f}  "
        lines.append(numbers + question)
        if answer:
            lines.append(f"{' ' * len(numbers)}-> {answer}")
    return "\n".join(map(visible, lines))
