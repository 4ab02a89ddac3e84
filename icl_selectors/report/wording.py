"""Numbers as the terminal, the page and LaTeX print them."""

from collections.abc import Iterable

from icl_selectors.core.plural import counted
from icl_selectors.core.statistics import Difference, Interval
from icl_selectors.report.columns import COLUMNS
from icl_selectors.report.labels import listed
from icl_selectors.report.panels import Lead, Panel, Row

VOTE = "The shots' vote is the answer that they give with no model: their most common label, or the best shot's answer."
WHAT_COUNTS = (
    "A comparison is of two runs on the same docs. Only significant differences count here (p < 0.05, corrected for "
    "their number): the others may be chance."
)
LIKE_VOTE, BELOW_VOTE = "like the vote", "below the vote"
_MEANINGS = {
    "Score": "The task's metric, as the mean over seeds, with its 95% interval.",
    "Diff": "This score minus the baseline's, on the same docs with the same model and shot count. A star marks "
    "p < 0.05 after correction.",
    "Against": "The baseline of this row, which is the one on its own pool where there is one.",
    "p (Holm)": "The paired test's p-value, corrected for all differences of its kind in this report: those from the "
    "baseline, or those between models. The 95% intervals are not corrected.",
    "Seeds": "How many seeds ran, and their lowest and highest score.",
    "Gain": "The model's accuracy minus the vote's, on the same docs. The verdict is by its 95% interval.",
    "Copy rate": "The percentage of docs on which the model's answer equals the vote.",
    "If vote wrong": "The model's accuracy on the docs where the vote is wrong. A model that only copies scores 0.",
    "Docs needed": "About how many docs would separate two models 4 times in 5, if their difference holds.",
}


def meanings() -> dict[str, str]:
    """By column heading."""
    return _MEANINGS | {column.heading: column.meaning for column in COLUMNS if column.heading}


def number(value: float | None, panel: Panel, *, signed: bool = False) -> str:
    if value is None:
        return ""
    sign = "+" if signed else ""
    return f"{100 * value:{sign}z.1f}" if panel.is_proportion else f"{value:{sign}z.4g}"


def interval(bounds: Interval | None, panel: Panel, *, signed: bool = False) -> str:
    return f"[{number(bounds[0], panel, signed=signed)}, {number(bounds[1], panel, signed=signed)}]" if bounds else ""


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def shots(count: int | None) -> str:
    return "mixed" if count is None else str(count)


def shot_count(count: int | None) -> str:
    return "mixed shots" if count is None else counted(count, "shot")


def shot_counts(counts: Iterable[int]) -> str:
    """As in "0, 1 and 4 shots"."""
    distinct = sorted(set(counts))
    return shot_count(distinct[0]) if len(distinct) == 1 else f"{listed(map(str, distinct), len(distinct))} shots"


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def starred(difference: Difference | None, panel: Panel) -> str:
    return number(difference.value, panel, signed=True) + "*" * difference.significant if difference else ""


def published(row: Row, panel: Panel) -> str:
    """In parentheses where it is not comparable."""
    text = number(row.published, panel)
    return f"({text})" if text and row.not_comparable else text


def columns(row: Row, panel: Panel) -> dict[str, str]:
    """A row as text, by column heading. Empty where it has no such value."""
    difference, seeds = row.difference, row.seed_scores
    return {
        "Model": row.model,
        "Selector": row.selector,
        "Shots": shots(row.shots),
        "Score": number(row.score, panel),
        "95% CI": interval(row.interval, panel),
        "Diff": starred(difference, panel),
        "Diff CI": interval(difference.interval, panel, signed=True) if difference else "",
        "Against": row.baseline.selector if row.baseline and difference and len(panel.baselines) > 1 else "",
        "p (Holm)": p_value(difference.p_holm) if difference else "",
        **{
            column.heading: column.text(row.facts[column.field]) if column.field in row.facts else ""
            for column in COLUMNS
            if column.heading and (not column.hidden_if_zero or any(one.facts.get(column.field) for one in panel.rows))
        },
        "Seeds": f"{len(seeds)}: {number(min(seeds), panel)} to {number(max(seeds), panel)}" if len(seeds) > 1 else "",
        "Paper": published(row, panel),
    }


def vote_rows(panel: Panel) -> list[tuple[Row, dict[str, str]]]:
    """What each model adds to the vote of its shots, for the rows where that has a meaning."""
    return [
        (
            row,
            {
                "Model": row.model,
                "Selector": row.selector,
                "Shots": shots(row.shots),
                "Gain": number(added.gain.value, panel, signed=True) if added.gain else "",
                "Gain CI": interval(added.gain.interval, panel, signed=True) if added.gain else "",
                "Verdict": vote_verdict(row),
                "Copy rate": percent(added.copy_rate),
                "If vote wrong": percent(added.accuracy_when_vote_wrong),
            },
        )
        for row in panel.rows
        if (added := row.against_vote) and (added.gain or added.copy_rate is not None)
    ]


def vote_verdict(row: Row) -> str:
    if not ((added := row.against_vote) and added.gain and added.gain.interval):
        return ""
    if row.mostly_empty:
        return "empty answers"
    low, high = added.gain.interval
    return "above the vote" if low > 0 else BELOW_VOTE if high < 0 else LIKE_VOTE


def lead_columns(lead: Lead, panel: Panel) -> dict[str, str]:
    difference = lead.difference
    if difference is None:
        needed = "cannot be tested"
    elif difference.significant:
        needed = "separated"
    else:
        needed = f"about {lead.docs_needed:,}" if lead.docs_needed else "tied" if lead.tied else "more seeds"
    return {
        "Diff": starred(difference, panel),
        "Diff CI": interval(difference.interval, panel, signed=True) if difference else "",
        "p (Holm)": p_value(difference.p_holm) if difference else "",
        "Docs needed": needed,
    }


def used_headings(rows: list[dict[str, str]]) -> list[str]:
    return [heading for heading in rows[0] if any(row[heading] for row in rows)]


def caption(panel: Panel) -> str:
    parts = [panel.metric_label + (" (%)" if panel.is_proportion else ""), counted(panel.docs, "doc")]
    if not panel.higher_is_better:
        parts.append("lower is better")
    if panel.members:
        parts.append(counted(len(panel.members), "task"))
    if baselines := panel.baselines:
        parts.append(f"baseline {' or '.join(baselines)}")
    return ", ".join(parts)


def why_not_comparable(panel: Panel) -> str:
    reasons = dict.fromkeys(reason for row in panel.rows for reason in row.not_comparable)
    return f"Paper values in parentheses are not comparable: {'; '.join(reasons)}." if reasons else ""
