"""Efficient prompt retrieval (Rubin et al. 2022): an encoder learns which single shots help an LM."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from pydantic import Field

from icl_selectors.encoding.lexical import BM25Index, top_rows
from icl_selectors.examples import Request
from icl_selectors.selection.context import Lesson
from icl_selectors.selection.options import ScorerOptions
from icl_selectors.selectors.trained import Fit, TrainedOptions, TrainedSelector
from icl_selectors.training.loop import Schedule, Training
from icl_selectors.training.objectives import Contrastive
from icl_selectors.training.scoring import rank_candidates

EPOCHS = 120
WARM_UP = {"warmup_steps": 1300}

FindCandidates = Callable[[Lesson, list[int], int], list[list[int]]]  # this many rows of a pool for each anchor


class EPROptions(TrainedOptions, ScorerOptions):
    anchors: int = Field(4000, ge=4, description="pool rows for which candidates are scored")
    candidates: int = Field(50, ge=2, description="candidates scored for each anchor")
    epochs: int | None = Field(None, ge=1, description="most passes over the anchors; 120 for EPR and 30 for CEIL")
    patience: int = Field(10, ge=1, description="stop after this many epochs without a better held-out loss")
    batch_size: int = Field(128, ge=1, description="anchors a step; small batches give few negatives")
    learning_rate: float = Field(1e-5, gt=0, description="the encoder's")


EPROptionsT = TypeVar("EPROptionsT", bound=EPROptions)


class EPRSelector(TrainedSelector[EPROptionsT]):
    """Inner product under an encoder trained on an LM's scores of single shots."""

    name = method = "epr"
    uses_scorer = True
    _unit_vectors = False

    def _scores_in_this_run(self) -> bool:
        return not self.options.checkpoint

    def _resolve_settings(self) -> dict[str, Any]:
        return self._epr_settings()

    def _epr_settings(self) -> dict[str, Any]:
        names = ("encoder", "scorer", "patience", "batch_size", "learning_rate")
        return {name: getattr(self.options, name) for name in names} | {
            "anchors": max(len(self._anchors(lesson)) for lesson in self._lessons),
            "candidates": max(map(self._candidates_each, self._lessons)),
            "epochs": self.options.epochs or EPOCHS,
        }

    def _calls_to_train(self) -> int:
        return sum(len(self._anchors(lesson)) * self._candidates_each(lesson) for lesson in self._lessons)

    def _teacher(self) -> list[Any]:
        return [self.scorer.identity, self.context.prompts.identity if self.context.prompts else None]

    def _anchors(self, lesson: Lesson) -> list[int]:
        """The head of one fixed order, so that asking for more anchors reuses the scores of the first."""
        return np.random.default_rng(self.seed).permutation(lesson.rows)[: self.options.anchors].tolist()

    def _candidates_each(self, lesson: Lesson) -> int:
        return min(self.options.candidates, len(lesson.rows) - 1)

    def ranked_candidates(
        self, find: FindCandidates | None = None, name: str = "EPR"
    ) -> tuple[list[int], list[list[int]]]:
        """The anchors of each pool in turn, and their candidates in the LM's order."""
        tasks, anchors, candidates, lessons = [], [], [], self._lessons
        for task, lesson in enumerate(lessons):
            own = self._anchors(lesson)
            tasks += [task] * len(own)
            anchors += own
            candidates += (find or lexical_candidates)(lesson, own, self._candidates_each(lesson))

        def request(number: int, row: int) -> Request:
            lesson = lessons[tasks[number]]
            return lesson.prompts.request([lesson.pool.ids[row]], lesson.pool.ids[anchors[number]])

        return anchors, rank_candidates(self.scorer, candidates, request, lambda n, row: (tasks[n], row), name)

    def _fit(self, key: str) -> Fit:
        anchors, ranked = self.ranked_candidates()
        objective = Contrastive(self.base, self.pool.inputs, anchors, ranked)
        schedule = Schedule.of(self._epr_settings() | WARM_UP)
        training = Training(objective, schedule, self.seed, key).run("EPR")
        return Fit({"": objective.model}, training, lm_calls=sum(map(len, ranked)))


def lexical_candidates(lesson: Lesson, anchors: list[int], count: int) -> list[list[int]]:
    """By BM25 over outputs. Inputs break the ties, which class labels make common."""
    pool, examples = lesson.pool, [lesson.pool.examples[row] for row in lesson.rows]
    outputs, inputs = BM25Index([row.output for row in examples]), BM25Index([row.input for row in examples])
    rows, found = np.array(lesson.rows), []
    for anchor in anchors:
        by_output = np.where(rows == anchor, -np.inf, outputs.scores(pool.examples[anchor].output))
        tied = np.flatnonzero(by_output >= by_output[top_rows(by_output, count)[-1]])
        order = np.lexsort((-inputs.scores(pool.inputs[anchor])[tied], -by_output[tied]))
        found.append(rows[tied[order[:count]]].tolist())
    return found
