"""The unified demonstration retriever (Li et al. 2023): one pair of encoders learns from an LM on several tasks."""

import functools
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from icl_selectors.cache import costs
from icl_selectors.core.copies import Question
from icl_selectors.core.scorer import Request
from icl_selectors.encoding.search import nearest
from icl_selectors.errors import log
from icl_selectors.examples import Example, Selection
from icl_selectors.selection.context import Lesson
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import QUERY_BLOCK, Banned
from icl_selectors.selectors.epr import EPROptions, EPRSelector, best_first, draw_anchors, lexical_candidates
from icl_selectors.selectors.trained import Fit
from icl_selectors.training.checkpoint import QUERY_ENCODER, Checkpoint
from icl_selectors.training.listwise import ListWise, Ranking
from icl_selectors.training.loop import Schedule, Training
from icl_selectors.training.scoring import score_candidates

EPOCHS = 10


class UDROptions(EPROptions):
    anchors: int = Field(4000, ge=4, description="rows of each task's pool for which candidates are scored")
    epochs: int | None = Field(None, ge=1, description="most passes over the anchors in each round; default: 10")
    learning_rate: float = Field(1e-4, gt=0, description="the encoders'")
    rounds: int = Field(3, ge=1, le=20, description="times that candidates are found, scored and learnt from")


class UDRSelector(EPRSelector[UDROptions]):
    """One retriever for all the tasks of a run, trained on an LM's ranking of single shots."""

    name = method = "udr"
    options_type = UDROptions
    learns_across_tasks = True

    @property
    def _lessons(self) -> Sequence[Lesson]:
        return self.context.lessons or [Lesson(self.pool, self.context, self.rows)]

    def identity(self) -> list[object]:
        return [*super().identity(), self.context.instruction]

    def _rows_to_learn_from(self) -> list[int]:
        return [] if self.context.lessons else super()._rows_to_learn_from()

    def _resolve_settings(self) -> dict[str, Any]:
        most = max(len(lesson.rows) for lesson in self._lessons)
        return self._epr_settings() | {
            "anchors": min(self.options.anchors, most),
            "candidates": min(self.options.candidates, most - 1),
            "epochs": self.options.epochs or EPOCHS,
            "rounds": self.options.rounds,
        }

    def _training_data(self) -> list[object]:
        return [self.scorer.identity, [lesson.identity() for lesson in self._lessons]]

    def _tasks_learnt(self) -> str | None:
        return ", ".join(filter(None, (lesson.context.task for lesson in self._lessons))) or None

    def _questions_learnt(self) -> list[Question]:
        return [
            form for one in self._lessons for row in one.rows for form in one.context.forms(one.pool.questions[row])
        ]

    def _calls_to_train(self) -> int:
        return self.options.rounds * sum(len(self._anchors_of(one)) * self._count(one) for one in self._lessons)

    def _fit(self, key: str) -> Fit:
        calls = self._calls_to_train()
        log.info(
            f"UDR learns from {self._tasks_learnt() or 'the pool'}, and needs {calls:,} LM calls in all, "
            f"{calls // self.options.rounds:,} in each round."
        )
        return self._round(self.options.rounds, key)

    def _round(self, number: int, key: str) -> Fit:
        """Each round is a checkpoint in the cache, which finds the next one's candidates."""
        earlier = None
        with costs.saved_seconds() as reused:
            if number > 1:
                settings = self.settings | {"rounds": number - 1}
                earlier = self._stored(self.method, settings, functools.partial(self._round, number - 1))
        name, options = f"UDR's round {number}", self.options
        rankings, saved = self._ranked(earlier, name)
        objective = ListWise(self.base, rankings)
        schedule = Schedule(self.settings["epochs"], options.batch_size, options.learning_rate, 0, options.patience)
        training = Training(objective, schedule, self.seed, key).run(name)
        calls = sum(len(one.candidates) for one in rankings)
        if earlier:
            training["earlier_round"], calls = earlier.manifest.training, calls + earlier.manifest.lm_calls
        models = {"": objective.model, QUERY_ENCODER: objective.query_model}
        return Fit(models, training, calls, saved + sum(reused.values()))

    def _ranked(self, miner: Checkpoint | None, name: str) -> tuple[list[Ranking], float]:
        """Every anchor's candidates in the LM's order, and the seconds that cached scores saved."""
        lessons, found = self._lessons, []
        for task, lesson in enumerate(lessons):
            anchors = self._anchors_of(lesson)
            if miner:
                candidates = self._mined(miner, lesson, anchors)
            else:
                candidates = lexical_candidates(lesson.pool, lesson.rows, anchors, self._count(lesson))
            found += [(task, *pair) for pair in zip(anchors, candidates, strict=True)]

        def request(number: int, place: int) -> Request:
            task, anchor, rows = found[number]
            prompts, ids = lessons[task].prompts, lessons[task].pool.ids
            return prompts.request([ids[rows[place]]], ids[anchor])

        openings = [[(task, row) for row in rows] for task, _, rows in found]
        scores, saved = score_candidates(self.scorer, openings, request, name)
        rankings = []
        for (task, anchor, rows), own in zip(found, scores, strict=True):
            pool, instruction = lessons[task].pool, lessons[task].context.instruction
            shots = {row: shot_text(instruction, pool.shots[row]) for row in best_first([rows], [own])[0].tolist()}
            rankings.append(Ranking(task, anchor, query_text(instruction, pool.inputs[anchor]), shots))
        return rankings, saved

    def _anchors_of(self, lesson: Lesson) -> list[int]:
        return draw_anchors(lesson.rows, self.options.anchors, self.seed)

    def _count(self, lesson: Lesson) -> int:
        return min(self.options.candidates, len(lesson.rows) - 1)

    def _mined(self, miner: Checkpoint, lesson: Lesson, anchors: list[int]) -> list[list[int]]:
        """Each anchor's nearest rows of its own task, by the last round's encoders."""
        pool, rows, instruction = lesson.pool, lesson.rows, lesson.context.instruction
        shots = [shot_text(instruction, pool.shots[row]) for row in rows]
        vectors = self._open(str(miner.folder)).vectors(shots, unit=False)
        queries = [query_text(instruction, pool.inputs[anchor]) for anchor in anchors]
        asked = self._open(str(miner.folder / QUERY_ENCODER)).encode(queries, unit=False)
        place_of = {row: place for place, row in enumerate(rows)}
        found = []
        for start in range(0, len(anchors), QUERY_BLOCK):
            block = slice(start, start + QUERY_BLOCK)
            found += nearest(vectors, asked[block], self._count(lesson), [{place_of[one]} for one in anchors[block]])
        return [[rows[place] for place in ranked.ids] for ranked in found]

    def _index(self) -> None:
        shots = [shot_text(self.context.instruction, shot) for shot in self.pool.shots]
        self.vectors = self.encoder.vectors(shots, unit=False)
        self.query_encoder = self._open(str(self.trained().folder / QUERY_ENCODER))

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        texts = [query_text(self.context.instruction, query) for query in queries]
        return nearest(self.vectors, self.query_encoder.encode(texts, unit=False), k, banned)


def query_text(instruction: str, text: str) -> str:
    return f"{instruction} {text}".lstrip()


def shot_text(instruction: str, shot: Example) -> str:
    return query_text(instruction, f"{shot.input} {shot.output}")
