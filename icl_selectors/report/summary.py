"""summary.csv, with every row of the report, and model_differences.csv. Both are unrounded, on lm-eval's scale."""

from collections.abc import Mapping, Sequence

from icl_selectors.core.escaping import csv_text
from icl_selectors.core.statistics import Difference
from icl_selectors.report import audit_tables
from icl_selectors.report.build import Report
from icl_selectors.report.columns import COLUMNS
from icl_selectors.report.panels import Lead, Panel, Row


def summary_csv(report: Report) -> str:
    return _csv([_record(row, panel) for panel in report.panels for row in panel.rows])


def differences_csv(report: Report) -> str:
    """Every pair of models. Empty with one model."""
    return _csv(
        [
            {"task": panel.task, "metric": panel.metric, "filter": panel.filter, "selector": selector}
            | {"shots": order.shots, "docs": panel.docs, "model": lead.ahead, "other_model": lead.behind}
            | _with_interval("difference", lead.difference)
            | {"p": lead.difference and lead.difference.p, "p_holm": lead.difference and lead.difference.p_holm}
            | {"separated": lead.difference and lead.difference.significant, "docs_to_separate": lead.docs_needed}
            for panel in report.panels
            for order in panel.orders
            for selector, leads in order.leads.items()
            for lead in leads
        ]
    )


def suspects_csv(report: Report) -> str:
    """Empty with no current audit, as the next is."""
    return csv_text(audit_tables.suspect_rows(report.audit)) if report.audit else ""


def audit_scores_csv(report: Report) -> str:
    return _csv(audit_tables.score_records(report.audit, report.panels)) if report.audit else ""


def _csv(records: Sequence[Mapping[str, object]]) -> str:
    return csv_text([records[0], *(record.values() for record in records)]) if records else ""


def _with_interval(name: str, difference: Difference | None) -> dict[str, object]:
    low, high = difference.interval if difference and difference.interval else (None, None)
    return {name: difference and difference.value, f"{name}_low": low, f"{name}_high": high}


def _lead_of_best_model(row: Row, panel: Panel) -> Lead | None:
    """The best model's pairs come first."""
    leads = (lead for order in panel.orders if order.shots == row.shots for lead in order.leads.get(row.selector, []))
    return next((lead for lead in leads if lead.behind == row.model), None)


def _record(row: Row, panel: Panel) -> dict[str, object]:
    difference, added, lead = row.difference, row.against_vote, _lead_of_best_model(row, panel)
    low, high = row.interval or (None, None)
    return {
        "task": panel.task,
        "metric": panel.metric,
        "filter": panel.filter,
        "model": row.model,
        "selector": row.selector,
        "shots": row.shots,
        "docs": panel.docs,
        "seeds": len(row.seed_scores) or None,
        "score": row.score,
        "score_low": low,
        "score_high": high,
        "seed_min": min(row.seed_scores, default=None),
        "seed_max": max(row.seed_scores, default=None),
        "baseline": difference and row.baseline and row.baseline.selector,
        **_with_interval("difference", difference),
        "p": difference and difference.p,
        "p_holm": difference and difference.p_holm,
        # These keep their places, and any newer column comes last.
        **dict.fromkeys(("no_llm_accuracy", "mean_shots", "docs_with_twins", "docs_trimmed", "selection_seconds")),
        "paper": row.published,
        "paper_not_comparable": "; ".join(row.not_comparable),
        "copy_rate": added and added.copy_rate,
        "accuracy_when_vote_wrong": added and added.accuracy_when_vote_wrong,
        **_with_interval("gain_over_vote", added.gain if added else None),
        "best_model": lead and lead.ahead,
        **_with_interval("best_model_lead", lead.difference if lead else None),
        "best_model_p_holm": lead and lead.difference and lead.difference.p_holm,
        "docs_to_separate": lead and lead.docs_needed,
    } | {column.csv_name: row.facts.get(column.field) for column in COLUMNS}
