import pytest


class SameLabelScorer:
    """A teacher whose taste is known: a shot is good if it has the anchor's label."""

    identity = {"model": "same label"}  # noqa: RUF012
    smallest_call = 1

    def __init__(self):
        self.requests, self.fails_after = [], None

    def loglikelihoods(self, requests):
        if self.fails_after is not None and len(self.requests) >= self.fails_after:
            raise KeyboardInterrupt
        self.requests += requests
        return [prompt.count(f"{answer}\n") - 100.0 for prompt, answer in requests]

    def release(self):
        pass


@pytest.fixture
def scorer():
    return SameLabelScorer()
