"""What a run showed each doc: all that the audit reads of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from icl_selectors.core.copying import ACCURACIES
from icl_selectors.report.runs import Run
from icl_selectors.report.samples import TextTable


class ShownDoc(NamedTuple):
    id: int
    question: str
    golds: Sequence[str]
    shots: Sequence[tuple[int, str, str]]  # each one's row in the pool, input and output
    has_own_answer: bool | None = None  # as the run recorded it, which releases up to 0.2.0 did not


@dataclass(frozen=True)
class Shown:
    docs: Sequence[ShownDoc]
    offers_labels: bool = False  # all docs have the same choices
    needs_exact_answer: bool = False  # the model writes its answer, and one that is nearly right scores nothing

    def digest(self) -> str:
        """Runs of several models share it where they saw the same shots."""
        docs = [tuple(doc) for doc in self.docs]
        return hashlib.sha256(ascii((docs, self.offers_labels, self.needs_exact_answer)).encode()).hexdigest()


def shown_in(run: Run, texts: TextTable) -> Shown | None:
    """None where the shots are not recorded: lm-eval chose them, or there are no samples."""
    logged = run.logged_docs
    docs = [
        ShownDoc(doc.id, doc.query, doc.golds, [texts.rows[row] for row in doc.shots.rows], doc.shots.has_own_answer)
        for doc in logged
        if doc.shots
    ]
    if not docs or len(docs) < len(logged):
        return None
    offered = {frozenset(doc.choices) for doc in logged}
    chooses, exact = any(offered), all(key.partition(",")[0] in ACCURACIES for key in run.scores)
    return Shown(docs, offers_labels=chooses and len(offered) == 1, needs_exact_answer=exact and not chooses)
