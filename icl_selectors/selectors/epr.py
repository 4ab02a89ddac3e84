"""Efficient prompt retrieval (Rubin et al. 2022): an encoder learns which single shots help an LM."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from icl_selectors.core.scorer import Request
from icl_selectors.encoding.lexical import BM25Index, top_rows
from icl_selectors.encoding.search import nearest
from icl_selectors.examples import Selection
from icl_selectors.selection.options import ScorerOptions
from icl_selectors.selection.pool import Pool
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import Banned
from icl_selectors.selectors.trained import Fit, TrainedOptions, TrainedSelector
from icl_selectors.training.loop import Schedule, Training
from icl_selectors.training.retrievers import Contrastive
from icl_selectors.training.scoring import score_candidates

EPOCHS, WARMUP_STEPS = 120, 1300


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
    options_type: ClassVar[type[TrainedOptions]] = EPROptions
    uses_scorer = True

    def _scores_in_this_run(self) -> bool:
        return not self.options.checkpoint

    def _resolve_settings(self) -> dict[str, Any]:
        return self._epr_settings()

    def _epr_settings(self) -> dict[str, Any]:
        names = ("encoder", "scorer", "patience", "batch_size", "learning_rate")
        return {name: getattr(self.options, name) for name in names} | {
            "anchors": min(self.options.anchors, len(self.rows)),
            "candidates": min(self.options.candidates, len(self.rows) - 1),
            "epochs": self.options.epochs or EPOCHS,
        }

    def _calls_to_train(self) -> int:
        return self.settings["anchors"] * self.settings["candidates"]

    def _teacher(self) -> list[Any]:
        return [self.scorer.identity, self.context.prompts.identity if self.context.prompts else None]

    def _anchors(self) -> list[int]:
        return draw_anchors(self.rows, self.options.anchors, self.seed)

    def _candidates(self, anchors: list[int]) -> list[list[int]]:
        return lexical_candidates(self.pool, self.rows, anchors, self._epr_settings()["candidates"])

    def ranked_candidates(self) -> tuple[list[int], list[list[int]], float]:
        """The anchors, each one's candidates in the LM's order, and the seconds that cached scores saved."""
        anchors = self._anchors()
        candidates = self._candidates(anchors)

        def request(number: int, place: int) -> Request:
            return self.row_request(anchors[number], [candidates[number][place]])

        scores, saved = score_candidates(self.scorer, candidates, request, "EPR")
        return anchors, best_first(candidates, scores).tolist(), saved

    def _fit(self, key: str) -> Fit:
        anchors, ranked, saved = self.ranked_candidates()
        objective = Contrastive(self.base, self.pool.inputs, anchors, ranked)
        training = Training(objective, self._schedule(self.options.epochs or EPOCHS), self.seed, key).run("EPR")
        return Fit({"": objective.model}, training, len(anchors) * len(ranked[0]), saved)

    def _schedule(self, epochs: int) -> Schedule:
        options = self.options
        return Schedule(epochs, options.batch_size, options.learning_rate, 0, options.patience, WARMUP_STEPS)

    def _index(self) -> None:
        self.vectors = self.encoder.vectors(self.pool.inputs, unit=False)

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return nearest(self.vectors, self.encoder.encode(queries, unit=False), k, banned)


def draw_anchors(rows: list[int], count: int, seed: int) -> list[int]:
    """The head of one fixed order, so that asking for more anchors reuses the scores of the first."""
    return np.random.default_rng(seed).permutation(rows)[:count].tolist()


def lexical_candidates(pool: Pool, among: list[int], anchors: list[int], count: int) -> list[list[int]]:
    """By BM25 over outputs. Inputs break the ties, which class labels make common."""
    examples = [pool.examples[row] for row in among]
    outputs, inputs = BM25Index([row.output for row in examples]), BM25Index([row.input for row in examples])
    rows, found = np.array(among), []
    for anchor in anchors:
        by_output = np.where(rows == anchor, -np.inf, outputs.scores(pool.examples[anchor].output))
        tied = np.flatnonzero(by_output >= by_output[top_rows(by_output, count)[-1]])
        order = np.lexsort((-inputs.scores(pool.inputs[anchor])[tied], -by_output[tied]))
        found.append(rows[tied[order[:count]]].tolist())
    return found


def best_first(candidates: Sequence[Any], scores: list[list[float]]) -> np.ndarray:
    """Each anchor's candidates, by falling score."""
    order = np.argsort(-np.array(scores), axis=1, kind="stable")
    return np.array(candidates)[np.arange(len(order))[:, None], order]
