"""Each row against the vote of its own shots. It is worked out from the samples, so older results have it too."""

from collections.abc import Sequence

import numpy as np

from icl_selectors.core.copying import Copying, measure, votes_for_letters
from icl_selectors.core.statistics import Stratum, paired_difference
from icl_selectors.report.panels import AgainstVote
from icl_selectors.report.runs import Run


def against_vote(runs: list[Run], key: str) -> AgainstVote | None:
    """For the seeds of one row."""
    metric, _, filter_name = key.partition(",")
    seeds = [run.samples.by_filter.get(filter_name, []) if run.samples else [] for run in runs]
    ballots = [[doc.ballot for doc in docs] for docs in seeds]
    copying = measure(ballots, [[doc.metrics.get(metric) for doc in docs] for docs in seeds], metric)
    return over_tasks([copying], np.ones(1)) if copying else None


def over_tasks(tasks: Sequence[Copying], weights: np.ndarray) -> AgainstVote:
    rates = [task.copy_rate for task in tasks if task.copy_rate is not None]
    result = AgainstVote(list(tasks), float(weights @ rates) if len(rates) == len(tasks) else None)
    rights, votes = [task.right for task in tasks if task.right is not None], [task.vote_right for task in tasks]
    if len(rights) == len(tasks):
        model, vote = ([*map(Stratum.of_seeds, side, weights)] for side in (rights, votes))
        result.gain = paired_difference(model, vote)
        if wrong := weights @ [(~one).mean() for one in votes]:
            mended = weights @ [(right & ~one).mean() for right, one in zip(rights, votes, strict=True)]
            result.accuracy_when_vote_wrong = float(mended / wrong)
    return result


def vote_accuracy(run: Run) -> float | None:
    """None where the vote is a letter whose meaning differs by doc, though an earlier release recorded a number."""
    if not run.record or votes_for_letters([doc.ballot for doc in run.logged_docs if doc.ballot]):
        return None
    return run.record.vote_accuracy
