"""Judges each pair of doc and shot by meaning, by wording, and by their answers.

A pair is suspect if the shot shows the doc's own rare answer, or if the two questions are alike and nothing shows that
they ask different things. Labels play no part: setting aside the docs whose neighbours have the right label, and
keeping the others, would count against retrieval itself.
"""

import functools
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from icl_selectors.core.copies import normal_form, overlap
from icl_selectors.core.free_answers import PoolAnswers, are_free_text
from icl_selectors.core.words import words
from icl_selectors.report.audit_file import Agreement, Finding, Pair
from icl_selectors.report.shown import Shown, ShownDoc
from icl_selectors.selection.options import MINILM

ENCODER = MINILM
THRESHOLD = 0.75  # for that encoder, as benchmarks/contamination.py sets it on MRPC's train pairs

_FEWEST_FOR_TEMPLATE = 8  # fewer texts may well begin alike by chance
_LONGEST_PLAIN_ANSWER = 20  # words. A longer one, such as a worked solution, can be put in many ways.
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_RESULT = re.compile(rf"(?<![\w.,])({_NUMBER.pattern})[\s.$}}]*$")

_normal = functools.lru_cache(maxsize=2**16)(normal_form)


def compared_texts(shown: Shown) -> dict[str, str]:
    """Each input without the words that all of them begin and end with, which would make any two look alike."""
    texts = list({text for doc in shown.docs for text in (doc.question, *(shot[1] for shot in doc.shots))})
    if len(texts) < _FEWEST_FOR_TEMPLATE:
        return {text: text for text in texts}
    head, tail = (_shared_start(side) for side in (texts, [text[::-1] for text in texts]))
    return {text: text[head : len(text) - tail] or text for text in texts}


def _shared_start(texts: list[str]) -> int:
    """Its length, up to the end of a word."""
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (these are no paths)
    return max((space.end() for space in re.finditer(r"\s", shared)), default=0)


def judge(
    shown: Shown, vectors: Mapping[str, np.ndarray], threshold: float = THRESHOLD, *, ignore_answers: bool = False
) -> Finding:
    """`vectors` are unit vectors of the `compared_texts`."""
    bare, finding = compared_texts(shown), Finding()
    pool = None if ignore_answers else _free_answers(shown)
    for doc in shown.docs:
        question, giving = bare[doc.question], [] if ignore_answers else _giving_away(doc, pool)
        for place, (_, text, output) in enumerate(doc.shots):
            meaning = float(np.clip(vectors[question] @ vectors[bare[text]], 0, 1))
            wording = overlap(_normal(question), _normal(bare[text]))
            likeness = 1 - (1 - meaning) * (1 - wording)  # either is enough, as a translation has only the first
            alike, gives = likeness >= threshold, place in giving
            if not (alike or gives):
                continue
            answers = agreement(doc.golds, output)
            other_answer = pool is not None and shown.needs_exact_answer and answers == "other"
            if not gives and (other_answer or other_numbers(question, bare[text])):
                finding.cleared.append(doc.id)
            else:
                scores = round(likeness, 4), round(meaning, 4), round(wording, 4)
                reason = "alike" if not gives else "both" if alike else "own answer"
                finding.suspects.append(Pair(doc.id, place, *scores, answers, reason))  # type: ignore[arg-type]
    finding.cleared = sorted(set(finding.cleared))
    return finding


def _free_answers(shown: Shown) -> PoolAnswers | None:
    """None for labels. The samples do not hold the pool, so the rows that were shown stand for it."""
    outputs = [output for _, _, output in {shot for doc in shown.docs for shot in doc.shots}]
    golds = [gold for doc in shown.docs for gold in doc.golds[:1]]
    return PoolAnswers(outputs) if not shown.offers_labels and are_free_text([*outputs, *golds]) else None


def _giving_away(doc: ShownDoc, pool: PoolAnswers | None) -> Sequence[int]:
    """The places of the shots that show the doc's own rare answer. The run knew the whole pool, so its word counts."""
    outputs = [output for _, _, output in doc.shots]
    if doc.has_own_answer is None:
        return [place for place, output in enumerate(outputs) if pool and pool.give_away(doc.golds, [output])]
    if not doc.has_own_answer:
        return []
    # Where the samples do not spell the gold as shots do, any of them may be the one.
    return [place for place, output in enumerate(outputs) if agreement(doc.golds, output) == "same"] or range(
        len(outputs)
    )


def agreement(golds: Sequence[str], output: str) -> Agreement:
    verdicts = {_agreement(gold, output) for gold in golds} or {"unknown"}
    ranked: tuple[Agreement, ...] = ("same", "same result", "unknown", "other")
    return next(verdict for verdict in ranked if verdict in verdicts)


def _agreement(gold: str, output: str) -> Agreement:
    short, long = sorted(map(_normal, (gold, output)), key=len)
    if not short:
        return "unknown"
    if short == long:
        return "same"
    mine, theirs = _RESULT.search(gold), _RESULT.search(output)
    if mine and theirs:
        return "same result" if _value(mine[1]) == _value(theirs[1]) else "other"
    is_plain = all(sum(map(str.isalnum, words(text))) <= _LONGEST_PLAIN_ANSWER for text in (gold, output))
    return "other" if is_plain and short not in long else "unknown"


def _value(number: str) -> str:
    return re.sub(r",|\.0+$", "", number)


def other_numbers(first: str, second: str) -> bool:
    """Whether each has more numbers of its own than they share, as two days' stock prices do."""
    mine, theirs = ({re.sub("[.,]", "", number) for number in _NUMBER.findall(text)} for text in (first, second))
    return min(len(mine - theirs), len(theirs - mine)) > len(mine & theirs)
