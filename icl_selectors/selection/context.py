"""What a selector may know beyond its pool."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from icl_selectors.core.copies import Question
from icl_selectors.core.scorer import Request, Scorer
from icl_selectors.examples import Example
from icl_selectors.selection.pool import Pool


class Prompts(Protocol):
    """How pool rows read in a prompt."""

    @property
    def identity(self) -> str:
        """Changes whenever a request could."""

    @property
    def answer_delimiter(self) -> str:
        """What stands between a doc's question and its answer."""

    def request(self, shots: Sequence[int], anchor: int) -> Request:
        """The request for the anchor's own output after these shots. Both are positions in the pool."""

    def shots_text(self, shots: Sequence[int]) -> str:
        """These rows with their answers, up to where the question begins."""


@dataclass(frozen=True)
class PlainPrompts:
    """One example a line, with a tab between input and output."""

    pool: Sequence[Example]
    identity: str = "plain"
    answer_delimiter: str = "\t"

    def request(self, shots: Sequence[int], anchor: int) -> Request:
        return self.shots_text(shots) + self.pool[anchor].input, f"\t{self.pool[anchor].output}"

    def shots_text(self, shots: Sequence[int]) -> str:
        return "".join(f"{self.pool[shot].input}\t{self.pool[shot].output}\n" for shot in shots)


@dataclass(frozen=True)
class FitContext:
    """What `fit` may know beyond its pool."""

    task: str | None = None
    withheld: Collection[str] = ()
    """The inputs that will be evaluated. No selector learns from a row that asks one of them."""
    scorer: Scorer | None = None
    prompts: Prompts | None = None
    bare: Callable[[str], str] = str  # an input without the task's template, as checkpoints of format 1 know it
    untemplated: Callable[[Question], Question | None] | None = None  # the same for a question
    holds_docs: bool | None = None  # whether the pool is the evaluation split, where that is known
    instruction: str = ""  # a few words that tell this task from others
    lessons: Sequence["Lesson"] = ()  # what a selector that learns across tasks learns from, in place of its pool
    fields: Mapping[str, Sequence[object]] | None = None
    """For `same=` and `other=`: each pool example's value, by field."""

    def forms(self, question: Question) -> list[Question]:
        """With and without the task's template, so that the question is known again under another."""
        return [question, *filter(None, [self.untemplated and self.untemplated(question)])]


@dataclass(frozen=True)
class Lesson:
    """One task's pool, and the rows of it that may be learnt from."""

    pool: Pool
    context: FitContext
    rows: list[int]

    @property
    def prompts(self) -> Prompts:
        return self.context.prompts or PlainPrompts(self.pool.given)

    def identity(self) -> list[object]:
        return [self.pool.digest, self.rows, self.context.instruction, self.prompts.identity]
