"""Guesses the next tokens by finding the end of the text earlier in it: an answer is largely in its shots."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

LONGEST_MATCH = 8  # longer matches are hardly more reliable
LONGEST_DRAFT = 16

Evidence = tuple[int, bool]  # the length of the match, and whether all its occurrences go on alike


@dataclass(frozen=True)
class Guess:
    token: str
    evidence: Evidence


class Drafter:
    """Drafts while the whole draft is likely enough to be accepted, and learns those odds from the run itself."""

    def __init__(self, least_odds: float) -> None:
        self._least_odds = least_odds
        self._tried: Counter[Evidence] = Counter()
        self._right: Counter[Evidence] = Counter()

    def draft(self, string: str, is_complete: Callable[[str], bool]) -> list[Guess]:
        """The draft, and then the first guess not worth running, which the model's last row checks for nothing."""
        guesses: list[Guess] = []
        odds = 1.0
        while guess := _guess(string):
            guesses.append(guess)
            string += guess.token
            odds *= self._odds(guess.evidence)
            if odds < self._least_odds or len(guesses) > LONGEST_DRAFT or is_complete(string):
                return guesses
        return [*guesses, Guess("", (0, False))]

    def learn(self, guesses: Sequence[Guess], produced: str) -> None:
        for guess, token in zip(guesses, produced, strict=False):
            self._tried[guess.evidence] += 1
            self._right[guess.evidence] += guess.token == token

    def _odds(self, evidence: Evidence) -> float:
        length, _ = evidence
        prior, weight = length / (length + 1.5), 4
        return (self._right[evidence] + weight * prior) / (self._tried[evidence] + weight)


def _guess(string: str) -> Guess | None:
    """What followed the latest occurrence of the longest suffix that has occurred before."""
    length, found = 0, -1
    while length < LONGEST_MATCH and (longer := string.rfind(string[-length - 1 :], 0, -1)) >= 0:
        length, found = length + 1, longer
    if not length:
        return None
    suffix, token = string[-length:], string[found + length]
    return Guess(token, (length, string.count(suffix + token) >= string.count(suffix, 0, -1)))
