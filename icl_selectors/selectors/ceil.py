"""Compositional exemplars (Ye et al. 2023): a query encoder learns which sets of shots help an LM."""

from typing import Any

import numpy as np
import torch
from pydantic import Field

from icl_selectors.cache import costs
from icl_selectors.core.scorer import Request
from icl_selectors.encoding.search import nearest
from icl_selectors.encoding.vectors import Vectors
from icl_selectors.errors import log
from icl_selectors.examples import Selection
from icl_selectors.selection.query import Query
from icl_selectors.selectors.base import QUERY_BLOCK, Banned
from icl_selectors.selectors.dpp import DPPOptions, diverse_nearest
from icl_selectors.selectors.epr import EPROptions, EPRSelector, best_first
from icl_selectors.selectors.trained import Fit
from icl_selectors.training.checkpoint import QUERY_ENCODER
from icl_selectors.training.loop import Training
from icl_selectors.training.retrievers import SubsetRanking
from icl_selectors.training.scoring import score_candidates

EPOCHS = 30


class CEILOptions(EPROptions, DPPOptions):
    subsets: int | None = Field(None, ge=2, description="subsets scored for each anchor; default: candidates")
    subset_size: int = Field(16, ge=1, description="shots in each scored subset")


class CEILSelector(EPRSelector[CEILOptions]):
    """A relevant and varied set, under encoders trained on an LM's scores of whole sets. Starts from EPR."""

    name = method = "ceil"
    options_type = CEILOptions

    def _resolve(self) -> None:
        super()._resolve()
        if "scale" not in self.options.model_fields_set:  # a checkpoint selects as it was trained to
            self.options = self.options.model_copy(update={"scale": self.settings["training_scale"]})

    def _resolve_settings(self) -> dict[str, Any]:
        options, settings = self.options, super()._resolve_settings()
        shortlist = min(options.shortlist, len(self.rows) - 1)
        return settings | {
            "epochs": options.epochs or EPOCHS,
            "epr_epochs": settings["epochs"],
            "subsets": options.subsets or options.candidates,
            "subset_size": min(options.subset_size, shortlist - 1),
            "training_shortlist": shortlist,
            "training_scale": options.scale,
        }

    def _calls_to_train(self) -> int:
        return super()._calls_to_train() + self.settings["anchors"] * self.settings["subsets"]

    def _fit(self, key: str) -> Fit:
        anchors, settings, calls = self._anchors(), self.settings, self._calls_to_train()
        log.info(f"CEIL needs {calls:,} LM calls in all, EPR's included.")
        with costs.saved_seconds() as reused:
            start = self._stored("epr", self._epr_settings(), super()._fit)
        encoder = self._open(str(start.folder))
        subsets = self._draw_subsets(encoder.vectors(self.pool.inputs), anchors)

        def request(number: int, place: int) -> Request:
            return self.row_request(anchors[number], subsets[number][place][::-1])

        openings = [[anchor] * settings["subsets"] for anchor in anchors]  # one anchor's subsets share their rows
        scores, saved = score_candidates(self.scorer, openings, request, "CEIL")
        queries, ranked = [self.pool.inputs[anchor] for anchor in anchors], torch.tensor(best_first(subsets, scores))
        objective = SubsetRanking(encoder, queries, encoder.vectors(self.pool.inputs), ranked, self.options.scale)
        training = Training(objective, self._schedule(settings["epochs"]), self.seed, key).run("CEIL")
        models = {"": encoder.source.load(), QUERY_ENCODER: objective.model}
        return Fit(models, training | {"epr": start.manifest.training}, calls, saved + sum(reused.values()))

    def _draw_subsets(self, pool: Vectors, anchors: list[int]) -> list[list[list[int]]]:
        """For each anchor its nearest rows, then random subsets of its shortlist. Each is in order of relevance."""
        size, count = self.settings["subset_size"], self.settings["subsets"]
        withheld = set(range(len(self.pool))) - set(self.rows)
        subsets = []
        for start in range(0, len(anchors), QUERY_BLOCK):
            block = anchors[start : start + QUERY_BLOCK]
            banned = [withheld | {anchor} for anchor in block]
            shortlists = nearest(pool, pool.take(block), self.settings["training_shortlist"], banned)
            for anchor, shortlist in zip(block, shortlists, strict=True):
                random = np.random.default_rng([self.seed, anchor])
                draws = [sorted(random.choice(len(shortlist.ids), size, replace=False)) for _ in range(count - 1)]
                subsets.append([shortlist.at(places).ids for places in [list(range(size)), *draws]])
        return subsets

    def _index(self) -> None:
        self.vectors = self.encoder.vectors(self.pool.inputs)
        self.query_encoder = self._open(str(self.trained().folder / QUERY_ENCODER))

    def _rank(self, queries: list[Query], k: int, banned: Banned) -> list[Selection]:
        return diverse_nearest(self.vectors, self.query_encoder.encode(queries), k, banned, self.options)
