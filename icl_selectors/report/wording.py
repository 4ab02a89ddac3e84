"""Numbers as the terminal, the page and LaTeX print them."""

from icl_selectors.core.plural import counted
from icl_selectors.core.statistics import Difference, Interval
from icl_selectors.report.columns import COLUMNS
from icl_selectors.report.panels import Lead, Panel, Row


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
                "Copy rate": percent(added.copy_rate),
                "If vote wrong": percent(added.accuracy_when_vote_wrong),
                "Gain": number(added.gain.value, panel, signed=True) if added.gain else "",
                "Gain CI": interval(added.gain.interval, panel, signed=True) if added.gain else "",
                "Verdict": "like the vote" if added.indistinct else "below the vote" if added.worse else "",
            },
        )
        for row in panel.rows
        if (added := row.against_vote) and (added.gain or added.copy_rate is not None)
    ]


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
    if any(row.difference for row in panel.rows):
        parts.append(f"baseline {panel.baseline}")
    return ", ".join(parts)


def why_not_comparable(panel: Panel) -> str:
    reasons = dict.fromkeys(reason for row in panel.rows for reason in row.not_comparable)
    return f"Paper values in parentheses are not comparable: {'; '.join(reasons)}." if reasons else ""
