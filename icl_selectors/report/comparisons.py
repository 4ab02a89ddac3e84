"""Models against each other."""

from collections import defaultdict
from itertools import combinations, pairwise
from math import isclose

from icl_selectors.core.plural import counted
from icl_selectors.core.statistics import ALPHA, correct_by_holm, docs_to_separate
from icl_selectors.report.panels import Lead, ModelOrder, Panel, Row

MOST_MODELS_IN_ALL_PAIRS = 4


def compare_models(panels: list[Panel]) -> None:
    family = []
    for panel in panels:
        by_shots: dict[int | None, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in panel.rows:
            by_shots[row.shots][row.selector].append(row)
        for shots, by_selector in by_shots.items():
            rankings = {
                selector: sorted(rows, key=lambda row: row.score, reverse=panel.higher_is_better)
                for selector, rows in by_selector.items()
                if len(rows) > 1
            }
            leads = {
                selector: [
                    Lead(a.model, b.model, isclose(a.score, b.score), a.minus(b)) for a, b in combinations(rows, 2)
                ]
                for selector, rows in rankings.items()
            }
            family += [lead.difference for pairs in leads.values() for lead in pairs if lead.difference]
            if rankings:
                panel.orders.append(ModelOrder(shots, rankings, leads))
    correct_by_holm(family)
    # Holm's bar for the next pair to be separated.
    alpha = ALPHA / max(1, sum(not difference.significant for difference in family))
    for order in (order for panel in panels for order in panel.orders):
        for selector, pairs in order.leads.items():
            strata = {row.model: row.strata or [] for row in order.rankings[selector]}
            for lead in (lead for lead in pairs if lead.difference and not lead.is_clear):
                lead.docs_needed = docs_to_separate(strata[lead.ahead], strata[lead.behind], alpha)


def shown_leads(order: ModelOrder) -> list[tuple[str, Lead]]:
    """By selector: every pair of a few models, or each of many against the next."""
    shown = []
    for selector, leads in order.leads.items():
        models = [row.model for row in order.rankings[selector]]
        pairs = set(combinations(models, 2) if len(models) <= MOST_MODELS_IN_ALL_PAIRS else pairwise(models))
        shown += [(selector, lead) for lead in leads if (lead.ahead, lead.behind) in pairs]
    return shown


def order_verdict(order: ModelOrder) -> str:
    """Whether the selector changes which model is better, as a sentence."""
    if len(order.leads) < 2:
        ((selector, leads),) = order.leads.items()
        separated = sum(lead.is_clear for lead in leads)
        return f"With {selector}, the docs separate {separated} of {counted(len(leads), 'pair')} of models."
    wins: dict[tuple[str, str], list[tuple[str, Lead]]] = defaultdict(list)
    for selector, leads in order.leads.items():
        for lead in leads:
            if not lead.tied:
                wins[lead.ahead, lead.behind].append((selector, lead))
    if not wins:
        return "The models tie with every selector."
    swapped = [(a, b) for a, b in wins if (b, a) in wins]
    if not swapped:
        return "No selector reverses the order of the models."
    for a, b in swapped:
        there, back = ([name for name, lead in wins[pair] if lead.is_clear] for pair in ((a, b), (b, a)))
        if there and back:
            return (
                f"The order of the models changes: {a} beats {b} with {there[0]} and loses with {back[0]}, "
                "significantly both times."
            )
    a, b = swapped[0]
    tested = all(lead.difference for pair in ((a, b), (b, a)) for _, lead in wins[pair])
    return f"{a} is ahead of {b} with {wins[a, b][0][0]} and behind with {wins[b, a][0][0]}, " + (
        "but that reversal may be chance." if tested else "but that reversal cannot be tested without per-doc scores."
    )
