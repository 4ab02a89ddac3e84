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
from icl_selectors.harness.run.trimming import Fit
from icl_selectors.harness.tasks.filters import extracted

FEW_DOCS, FEW_SHARE = 3, 0.02  # a count above both is worth a warning


def of_docs(
    selection: TaskSelection, places: Mapping[int, Sequence[int]], fits: Mapping[int, Fit]
) -> dict[int, dict[str, Any]]:
    """The keys that each doc's samples gain. `places` are those in its ranking of the shots that it was shown."""
    rows, pool = selection.rows, selection.rows.pool
    outputs, golds = [row.output for row in pool.examples], {position: rows.answers(position) for position in places}
    offers_labels = pool.labels and pool.examples[0].choices
    # The docs have a say, since a pool of three rows cannot show that its answers recur.
    is_free = not offers_labels and are_free_text([*outputs, *(gold for own in golds.values() for gold in own[:1])])
    answers = PoolAnswers(outputs) if is_free else None
    return {one: _of_doc(selection, one, places[one], fits[one], golds[one], answers) for one in places}


def _of_doc(
    selection: TaskSelection, position: int, places: Sequence[int], fit: Fit, golds: list[str], free: PoolAnswers | None
) -> dict[str, Any]:
    rows, pool, relabelling = selection.rows, selection.rows.pool, selection.relabelling
    ranked = selection.ranked[position]
    shown, kept, fixed = ranked.at(places), ranked.at(fit.kept).ids, sum(place < ranked.fixed for place in places)

    def output(shot: int) -> str:
        return relabelling.of_shot(pool.examples[shot].number, pool.examples[shot].output)

    outputs = list(map(output, shown.ids))
    # Where only the best shot votes, that is a selected one: the fixed ones say nothing about this doc.
    voters = kept if pool.voters is None else (kept[fixed:] or kept)[: pool.voters]
    vote = Counter(map(output, voters)).most_common(1)[0][0] if voters else None  # a tie goes to the better shot
    return {
        "fewshot": {"ids": [pool.examples[shot].number for shot in shown.ids], "scores": shown.scores},
        "fewshot_details": {
            "query": str(rows.queries[position]),
            "inputs": [pool.examples[shot].input for shot in shown.ids],
            "outputs": outputs,
            **pool.origins(shown.ids),
            "fixed": fixed,
            "twins": rows.twins(position),
            "near_copy": rows.has_near_copy(position, shown.ids),
            "answer_in_shots": free.give_away(golds, outputs) if free else None,
            "trimmed": len(ranked.ids) - len(places) + selection.lost.get(position, 0),
            "passed_over": fit.passed_over,
            "question_fits": fit.question_fits,
            "vote": vote,
            **_judged(selection, position, vote, golds),
        },
    }


def under_filter(selection: TaskSelection, position: int, keys: dict[str, Any], name: str) -> dict[str, Any]:
    """A doc's keys, with its vote judged by another of the task's filters than the first."""
    if len(selection.rows.task.config.filter_list or ()) < 2:
        return keys
    details = {key: value for key, value in keys["fewshot_details"].items() if key != "vote_filtered"}
    judged = _judged(selection, position, details["vote"], selection.rows.answers(position), name)
    return keys | {"fewshot_details": details | judged}


def _judged(
    selection: TaskSelection, position: int, vote: str | None, golds: list[str], name: str | None = None
) -> dict[str, Any]:
    """The vote is read as a model's answer would be. A gold answer may be a worked solution too."""
    if vote is None:
        return {"vote_correct": False}
    task, doc = selection.rows.task, selection.rows.docs[position]
    answer, right = extracted(task, doc, vote, name), map(selection.relabelling.of_choice, golds)
    is_right = any(answer in (gold.strip(), extracted(task, doc, gold, name)) for gold in right)
    return {"vote_correct": is_right} | ({} if answer == vote.strip() else {"vote_filtered": answer})


def of_task(
    selection: TaskSelection, docs: Sequence[dict[str, Any]], samples: Sequence[dict[str, Any]], budget: Budget
) -> Record:
    details = [doc["fewshot_details"] for doc in docs]
    record = selection.record.model_copy()  # a study evaluates one selection on several models
    record.mean_shots = fmean(len(doc["inputs"]) for doc in details)
    record.docs_trimmed = sum(doc["trimmed"] > 0 for doc in details)
    record.shots_passed_over = sum(doc["passed_over"] for doc in details)
    record.docs_too_long = sum(not doc["question_fits"] for doc in details)
    record.token_limit, record.tokens_counted_exactly = budget.limit, budget.exact
    record.twins_found = sum(doc["twins"] > 0 for doc in details)
    record.docs_with_near_copy = sum(doc["near_copy"] for doc in details)
    given_away = [doc["answer_in_shots"] for doc in details]
    record.docs_with_answer_in_shots = None if None in given_away else sum(given_away)
    record.vote_accuracy = None if selection.rows.pool.voters == 0 else fmean(doc["vote_correct"] for doc in details)
    record.update(copying_fields(samples))
    if selection.relabelling.symbols:
        record.update({"symbols": selection.relabelling.symbols})
    if record.docs_trimmed > len(selection.lost) or record.docs_too_long:  # a replay has told of those
        _warn_of_trimming(selection.name, record, details)
    _warn_of_contamination(selection.name, record, len(details))
    _log_copying(selection.name, record)
    return record


def _warn_of_trimming(task: str, record: Record, details: Sequence[Mapping[str, Any]]) -> None:
    if record.docs_trimmed:
        parts = [
            f"{task}: {record.docs_trimmed} of {len(details)} docs lost shots to fit {record.token_limit} tokens with "
            f"their answer. They have {record.mean_shots:.1f} on average."
        ]
        if record.shots_passed_over:
            parts.append(f"Passed over {record.shots_passed_over:,} that do not fit even alone.")
        if bare := sum(doc["trimmed"] > 0 and doc["question_fits"] and not doc["inputs"] for doc in details):
            parts.append(f"For {bare:,} docs none fits: a higher --num_fewshot ranks more rows to try.")
        log.warning(" ".join(parts))
    if record.docs_too_long:
        log.warning(
            f"{task}: for {record.docs_too_long:,} of {len(details):,} docs, the question itself does not fit "
            f"{record.token_limit} tokens with its answer. They get no shots, and past the model's own limit the back "
            "end cuts their start or refuses them. Allow more tokens, or a shorter answer."
        )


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
