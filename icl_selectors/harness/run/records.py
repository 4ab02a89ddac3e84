"""Writes down what each doc got, and what a task's shots came to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from icl_selectors.core.copying import copying_fields
from icl_selectors.core.free_answers import PoolAnswers, are_free_text
from icl_selectors.core.record import CONTAMINATION_REMEDY, Record
from icl_selectors.errors import log
from icl_selectors.harness.run.budget import Budget
from icl_selectors.harness.run.task_selection import TaskSelection

FEW_DOCS, FEW_SHARE = 3, 0.02  # a count above both is worth a warning


def of_docs(selection: TaskSelection, places: Mapping[int, Sequence[int]]) -> dict[int, dict[str, Any]]:
    """The keys that each doc's samples gain. `places` are those in its ranking of the shots that it was shown."""
    rows, pool = selection.rows, selection.rows.pool
    outputs, golds = [row.output for row in pool.examples], {position: rows.answers(position) for position in places}
    offers_labels = pool.labels and pool.examples[0].choices
    # The docs have a say, since a pool of three rows cannot show that its answers recur.
    is_free = not offers_labels and are_free_text([*outputs, *(gold for own in golds.values() for gold in own[:1])])
    answers = PoolAnswers(outputs) if is_free else None
    return {position: _of_doc(selection, position, places[position], golds[position], answers) for position in places}


def _of_doc(
    selection: TaskSelection, position: int, places: Sequence[int], golds: list[str], free: PoolAnswers | None
) -> dict[str, Any]:
    rows, pool, relabelling = selection.rows, selection.rows.pool, selection.relabelling
    ranked = selection.ranked[position]
    shown, kept = ranked.at(places), ranked.ids[: len(places)]

    def output(shot: int) -> str:
        return relabelling.of_shot(pool.examples[shot].number, pool.examples[shot].output)

    # Where only the best shot votes, that is a selected one: the fixed ones say nothing about this doc.
    voters = kept if pool.voters is None else (kept[ranked.fixed :] or kept)[: pool.voters]
    vote = Counter(map(output, voters)).most_common(1)[0][0] if voters else None  # a tie goes to the better shot
    answers = {relabelling.of_choice(answer).strip() for answer in golds}
    return {
        "fewshot": {"ids": [pool.examples[shot].number for shot in shown.ids], "scores": shown.scores},
        "fewshot_details": {
            "query": str(rows.queries[position]),
            "inputs": [pool.examples[shot].input for shot in shown.ids],
            "outputs": list(map(output, shown.ids)),
            **pool.origins(shown.ids),
            "fixed": min(ranked.fixed, len(places)),
            "twins": rows.twins(position),
            "near_copy": rows.has_near_copy(position, shown.ids),
            "answer_in_shots": free.give_away(golds, map(output, shown.ids)) if free else None,
            "trimmed": len(ranked.ids) - len(places),
            "vote": vote,
            "vote_correct": vote is not None and vote.strip() in answers,
        },
    }


def of_task(
    selection: TaskSelection, docs: Sequence[dict[str, Any]], samples: Sequence[dict[str, Any]], budget: Budget
) -> Record:
    details = [doc["fewshot_details"] for doc in docs]
    record = selection.record.model_copy()  # a study evaluates one selection on several models
    record.mean_shots = fmean(len(doc["inputs"]) for doc in details)
    record.docs_trimmed = sum(doc["trimmed"] > 0 for doc in details)
    record.token_limit, record.tokens_counted_exactly = budget.limit, budget.exact
    record.twins_found = sum(doc["twins"] > 0 for doc in details)
    record.docs_with_near_copy = sum(doc["near_copy"] for doc in details)
    given_away = [doc["answer_in_shots"] for doc in details]
    record.docs_with_answer_in_shots = None if None in given_away else sum(given_away)
    record.vote_accuracy = None if selection.rows.pool.voters == 0 else fmean(doc["vote_correct"] for doc in details)
    record.update(copying_fields(samples))
    if selection.relabelling.symbols:
        record.update({"symbols": selection.relabelling.symbols})
    if record.docs_trimmed:
        log.warning(
            f"{selection.name}: {record.docs_trimmed} of {len(details)} docs lost shots to fit "
            f"{budget.limit} tokens with their answer. They have {record.mean_shots:.1f} on average."
        )
    _warn_of_contamination(selection.name, record, len(details))
    _log_copying(selection.name, record)
    return record


def _warn_of_contamination(task: str, record: Record, docs: int) -> None:
    counts = {"their own answer": record.docs_with_answer_in_shots or 0, "a near-copy": record.docs_with_near_copy}
    many = max(FEW_DOCS, FEW_SHARE * docs)
    if found := [f"{count:,} of {docs:,} docs have {what}" for what, count in counts.items() if count > many]:
        log.warning(f"{task}: {' and '.join(found)} among their shots, which a model can copy. {CONTAMINATION_REMEDY}")


def _log_copying(task: str, record: Record) -> None:
    if record.copy_rate is None:
        return
    parts = [f"{task}: the answer equals the shots' vote on {record.copy_rate:.1%} of docs"]
    if record.accuracy_when_vote_wrong is not None:
        parts.append(f"the accuracy where the vote is wrong is {record.accuracy_when_vote_wrong:.1%}")
    if record.gain_over_vote is not None and record.gain_over_vote_interval:
        low, high = (100 * bound for bound in record.gain_over_vote_interval)
        parts.append(f"the gain over the vote is {100 * record.gain_over_vote:+.1f} points [{low:+.1f}, {high:+.1f}]")
    log.info("; ".join(parts) + ".")
