"""One model's race on one part of a suite: the cells of its next round, and what they came to."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from icl_selectors.core.study_state import CELLS_FOLDER, Cell
from icl_selectors.harness.holdout.drawing import Drawn
from icl_selectors.harness.holdout.scores import CellScores, read_scores
from icl_selectors.harness.holdout.standing_in import HeldOutDocs
from icl_selectors.studies.grid import Column
from icl_selectors.studies.spec import SamplerSpec, TuningStudy
from icl_selectors.studies.tuning.candidates import candidates_for
from icl_selectors.studies.tuning.race import Entrant, Race


class Contest:
    def __init__(
        self, study: TuningStudy, samplers: Sequence[SamplerSpec], label: str, drawn: Drawn, part: int
    ) -> None:
        self.study, self.label, self.drawn, self.part, self._number = study, label, drawn, drawn.parts[part], part
        self.candidates = {
            Entrant(1 + candidate.shots, candidate.price, candidate.selects): candidate
            for candidate in candidates_for(study, samplers, drawn, self.part)
        }
        self.race = Race(list(self.candidates), len(self.part.rows))
        self.tokens: Counter[Entrant] = Counter()
        self.errors: dict[Entrant, str] = {}
        self.scoring: CellScores | None = None  # of any cell, since all have one metric

    def next_columns(self) -> list[Column]:
        """For each running candidate, one for each seed. Each round has new docs, so none is paid for twice."""
        if not (places := self.race.next_docs()):
            return []
        docs = HeldOutDocs(self.drawn.holdout, self._number, places, self.part.digest())
        return [
            Column(
                self.part.name,
                self.candidates[one].sampler,
                self.candidates[one].shots,
                seed,
                (self.label,),
                held_out=docs,
            )
            for one in self.race.running
            for seed in self._seeds(one)
        ]

    def end_round(self, cells: Sequence[Cell], folder: Path) -> None:
        """`cells` are those of `next_columns`, in their order."""
        places, waiting = self.race.next_docs(), iter(cells)
        for entrant in self.race.running:
            own = [next(waiting) for _ in self._seeds(entrant)]
            if failed := [cell for cell in own if cell.status != "done"]:
                entrant.fate, self.errors[entrant] = "failed", str(failed[0].error)
                continue
            tasks, metrics = self.drawn.loaded["tasks"], self.study.metrics
            read = [read_scores(folder / CELLS_FOLDER / cell.folder, tasks, metrics) for cell in own]
            entrant.rounds.append(np.stack([one.scores for one in read]))
            self.tokens[entrant] += sum(one.prompt_tokens for one in read)
            self.scoring = read[0]
        self.race.end_round(places)

    def _seeds(self, entrant: Entrant) -> list[int]:
        return self.study.seeds if self.candidates[entrant].shots else self.study.seeds[:1]
