"""What a model adds to the vote of its shots, which is the answer that they give with no LLM."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icl_selectors.core.answers import Answer, read_answer
from icl_selectors.core.statistics import Stratum, paired_difference

FIELDS = ("copy_rate", "accuracy_when_vote_wrong", "gain_over_vote", "gain_over_vote_interval")
ACCURACIES = ("acc", "acc_norm", "exact_match", "em", "accuracy")  # a vote is right or wrong, so only these compare

_LETTER = re.compile(r"\W*(?:(?:option|choice) )?(\w|\d\d)\W*", re.I)  # an answer such as B, (B) or 2
_LISTED = re.compile(r"""(?<![^\s(\["'])(\w|\d\d)["']?(?:[.):\]、．）：]| -)[ \t]*""")


@dataclass(slots=True)
class Ballot:
    """One doc's vote beside the model's answer."""

    right: bool
    cast: bool = False  # there is a vote, and the doc offers it as an answer
    copied: bool | None = False  # None where the model only scored the right answer, and gave none of its own
    copied_by_length: bool | None = False
    letters: Mapping[str, int] | None = None  # where the vote is a letter: a hash of the text listed after each


@dataclass
class Copying:
    """Truth values for each seed and doc."""

    right: np.ndarray | None  # None for a metric that is no accuracy
    vote_right: np.ndarray
    copied: np.ndarray | None

    @property
    def copy_rate(self) -> float | None:
        return None if self.copied is None else float(self.copied.mean())

    @property
    def accuracy_when_vote_wrong(self) -> float | None:
        wrong = ~self.vote_right
        return float(self.right[wrong].mean()) if self.right is not None and wrong.any() else None


def copying_fields(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The record's fields for one task, by its first filter and its first accuracy. None where one has no meaning."""
    fields: dict[str, Any] = dict.fromkeys(FIELDS)
    docs = [sample for sample in samples if sample.get("filter") == samples[0].get("filter")]
    metric = next((name for name in docs[0]["metrics"] if name in ACCURACIES), "") if docs else ""
    ballots = [read_ballot(doc, read_answer(doc)) for doc in docs]
    if votes_for_letters(list(filter(None, ballots))):  # as where a filter takes a letter from a shot's reasoning
        fields["vote_accuracy"] = None
    elif copying := measure([ballots], [[doc.get(metric) for doc in docs]], metric):
        fields |= {"copy_rate": copying.copy_rate, "accuracy_when_vote_wrong": copying.accuracy_when_vote_wrong}
        if copying.right is not None:
            gain = paired_difference([Stratum(1.0 * copying.right)], [Stratum(1.0 * copying.vote_right)])
            fields |= {"gain_over_vote": gain.value, "gain_over_vote_interval": gain.interval}
    return fields


def measure(seeds: Sequence[Sequence[Ballot | None]], scores: Sequence[Sequence[Any]], metric: str) -> Copying | None:
    """From each seed's ballots and scores for the same docs. None where a vote means nothing."""
    runs = [[ballot for ballot in ballots if ballot] for ballots in seeds]
    for run, ballots in zip(runs, seeds, strict=True):
        if len(run) < len(ballots) or 2 * sum(ballot.cast for ballot in run) <= len(run) or votes_for_letters(run):
            return None
    vote_right = np.array([[ballot.right for ballot in run] for run in runs])
    copies = [[ballot.copied_by_length if metric == "acc_norm" else ballot.copied for ballot in run] for run in runs]
    copied = None if any(None in run for run in copies) else np.array(copies)
    if metric not in ACCURACIES or not all(score in (0, 1) for run in scores for score in run):
        return Copying(None, vote_right, copied)
    right = np.array(scores, dtype=bool)
    # A metric may forgive what the vote's own check does not, such as case. A copy must gain nothing by that.
    return Copying(right, vote_right if copied is None else np.where(copied, right, vote_right), copied)


def votes_for_letters(ballots: Sequence[Ballot]) -> bool:
    """Whether the votes are letters or numbers that the prompts list, with texts that differ from doc to doc."""
    listings = [ballot.letters for ballot in ballots if ballot.letters is not None]
    texts = defaultdict(list)
    for listing in listings:
        for letter, text in listing.items():
            texts[letter].append(text)
    # Two, because a lone "A:" may only introduce the answer.
    return sum(2 * len(found) > len(ballots) and len(set(found)) > 1 for found in texts.values()) >= 2


def read_ballot(sample: Mapping[str, Any], answer: Answer) -> Ballot | None:
    """None for a doc whose shots no selector chose."""
    if not (details := sample.get("fewshot_details")):
        return None
    ballot = Ballot(right=bool(details["vote_correct"]))
    if details["vote"] is None:
        return ballot
    whole = details["vote"].strip()
    vote = details.get("vote_filtered", whole)
    if answer.choices:
        choice = _as_choice(vote, answer.choices)
        ballot.cast = choice is not None
        ballot.copied, ballot.copied_by_length = answer.text == choice, answer.text_by_length == choice
    else:
        texts = [answer.text, *(tries[0] for tries in sample.get("resps", ()))]  # after the filter, and before it
        copied = vote == answer.text.strip() or whole in map(_stripped, texts)
        ballot.cast = True
        ballot.copied = ballot.copied_by_length = copied if answer.generated else None
    if letter := _LETTER.fullmatch(vote):
        # From the last shot on, so that a long prompt's other questions play no part.
        start = answer.prompt.rfind(details["inputs"][-1]) if details["inputs"] else 0
        ballot.letters = _listed(answer.prompt[max(start, 0) :], digits=letter[1].isdecimal())
    return ballot


def _stripped(text: object) -> str:
    return str(text).strip()


def _as_choice(vote: str, choices: list[str]) -> str | None:
    """Choices are logged with the task's delimiter before them."""
    for choice in sorted(choices, key=len):
        delimiter = choice.rstrip().removesuffix(vote)
        if choice.rstrip().endswith(vote) and all(other.startswith(delimiter.strip(" ")) for other in choices):
            return choice
    return next((choice for choice in choices if choice.strip() == vote), None)


def _listed(text: str, *, digits: bool) -> dict[str, int]:
    """The last text that stands after each of "A.", "(B)" and the like."""
    listed: dict[str, int] = {}
    for line in text.splitlines():
        _, *parts = _LISTED.split(line)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        listed |= {mark: hash(after) for mark, after in pairs if after and mark.isdecimal() == digits}
    return {
        mark: after for mark, after in listed.items() if {chr(ord(mark[-1]) + step) for step in (-1, 1)} & {*listed}
    }
