"""The audit as the terminal, the page and the CSV files give it."""

from collections.abc import Sequence

from icl_selectors.core.plural import counted
from icl_selectors.report import wording
from icl_selectors.report.audited import Audit, Part, Suspect
from icl_selectors.report.panels import Panel

PAIRS_ON_PAGE = 50


def method(audit: Audit) -> str:
    stored = audit.stored
    answers = ", whatever its answer" if stored.ignore_answers else ", or shows its own rare answer"
    return (
        f"A doc is suspect if a shot of any selector is like it (by {stored.threshold:g} or more, under "
        f"{stored.encoder}){answers}. Flagged: docs that the row's own shots made suspect. The audit's intervals are "
        "not corrected for their number."
    )


def verdict(audit: Audit, panel: Panel) -> str:
    tasks = audit.of(panel)
    aside, cleared = sum(int(task.set_aside.sum()) for task in tasks), sum(task.cleared for task in tasks)
    found = f"Suspect docs: {aside:,} of {panel.docs:,}" + (", so none are left." if aside == panel.docs else ".")
    if not cleared:
        return found
    why = "other numbers" if audit.stored.ignore_answers else "other numbers or another answer"
    return f"{found} Not set aside: {counted(cleared, 'doc')} with a shot that is alike but has {why}."


def score_rows(audit: Audit, panel: Panel) -> list[dict[str, str]]:
    return [_cells(audit, part, panel) for row in panel.rows for part in audit.parts(row)]


def _cells(audit: Audit, part: Part, panel: Panel) -> dict[str, str]:
    row, gain, first = part.row, part.difference, part.name == "all"
    flagged = audit.flagged(row)
    return {
        "Model": row.model,
        "Selector": row.selector if first else "",
        "Shots": wording.shots(row.shots) if first else "",
        "Flagged": "" if not first else "unaudited" if flagged is None else f"{flagged:,}",
        "Docs": f"{part.name} {part.docs:,}",
        "Score": wording.number(part.score, panel),
        "95% CI": wording.interval(part.interval, panel),
        "Diff": wording.number(gain.value, panel, signed=True) if gain else "",
        "Diff CI": wording.interval(gain.interval, panel, signed=True) if gain else "",
    }


def score_records(audit: Audit, panels: Sequence[Panel]) -> list[dict[str, object]]:
    """For audit_scores.csv."""
    parts = [(panel, part) for panel in panels if audit.of(panel) for row in panel.rows for part in audit.parts(row)]
    return [_score_record(audit, part, panel) for panel, part in parts]


def _score_record(audit: Audit, part: Part, panel: Panel) -> dict[str, object]:
    row, gain, flagged = part.row, part.difference, audit.flagged(part.row)
    score_bounds, gain_bounds = part.interval or (None, None), (gain and gain.interval) or (None, None)
    return {
        "task": panel.task,
        "metric": panel.metric,
        "filter": panel.filter,
        "model": row.model,
        "selector": row.selector,
        "shots": row.shots,
        "audited": flagged is not None,
        "docs_flagged": flagged,
        "part": part.name,
        "docs": part.docs,
        "score": part.score,
        **dict(zip(("score_low", "score_high"), score_bounds, strict=True)),
        "baseline": gain and row.baseline and row.baseline.selector,
        "difference": gain and gain.value,
        **dict(zip(("difference_low", "difference_high"), gain_bounds, strict=True)),
    }


SUSPECT_HEADINGS = (
    *("task", "doc_id", "shot_id", "reason", "likeness", "meaning", "wording", "answers"),
    *("doc", "shot", "doc_answer", "shot_answer", "selectors"),
)


def suspect_rows(audit: Audit) -> list[Sequence[object]]:
    """For suspects.csv, which has its headings even where nothing is suspect."""
    rows = [_suspect_row(task, suspect) for task, found in audit.tasks.items() for suspect in found.suspects]
    return [SUSPECT_HEADINGS, *rows]


def _suspect_row(task: str, suspect: Suspect) -> Sequence[object]:
    doc, pair, (row, text, output) = suspect.doc, suspect.pair, suspect.shot
    scores = (pair.reason, pair.likeness, pair.meaning, pair.wording, pair.answers)
    return (task, doc.id, row, *scores, doc.question, text, " | ".join(doc.golds), output, "; ".join(suspect.selectors))
