"""Models that are steps of one training run, as their folders or revisions tell."""

import re
from collections import defaultdict
from collections.abc import Sequence

from icl_selectors.report.labels import without_weights
from icl_selectors.report.runs import Checkpoint, Run

# As in checkpoint-500, global_step500, iter_0000500 and step10k, or a last folder or a revision that is only a number.
_STEP = re.compile(
    r"(?:(?<![a-z])(?:steps?|checkpoint|ckpt|iter(?:ation)?)[-_= /]?|(?:[/@]|revision=)(?=\d+/?(?:$|[,)])))"
    r"(\d{1,9})(k?)(?![a-z\d])",
    re.IGNORECASE,
)
_TOKENS = re.compile(r"[-_]tokens[\d.]+[BT]")  # OLMo's revisions count them beside the step


def mark_checkpoints(runs: Sequence[Run]) -> None:
    """A lone model is no checkpoint, whatever its name."""
    found = {run.model: _checkpoint(run) for run in runs}
    steps = defaultdict(list)
    for checkpoint in filter(None, found.values()):
        steps[checkpoint.series].append(checkpoint.step)
    for run in runs:
        if (own := found[run.model]) and 1 < len(set(steps[own.series])) == len(steps[own.series]):
            run.checkpoint = own


def models_in_order(runs: Sequence[Run]) -> list[str]:
    """As they ran, except that the checkpoints of a series stand together, by step."""
    places = {run.model: run.checkpoint or Checkpoint(run.model, 0) for run in runs}
    series = [place.series for place in places.values()]
    return sorted(places, key=lambda model: (series.index(places[model].series), places[model].step))


def series_of(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """One run of each checkpoint, by step."""
    series: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in runs:
        if run.checkpoint:
            series[run.checkpoint.series][run.checkpoint.step] = run
    return {name: [steps[step] for step in sorted(steps)] for name, steps in series.items()}


def _checkpoint(run: Run) -> Checkpoint | None:
    """By its label or, where a study's label hides the step, by what was loaded."""
    revision = run.model_settings.get("revision")
    for name in (without_weights(run.model), run.model_source + (f"@{revision}" if revision else "")):
        name = _TOKENS.sub("", name)
        if found := list(_STEP.finditer(name)):
            last = found[-1]
            series = f"{name[: last.start(1)]}*{name[last.end() :]}"
            return Checkpoint(series, int(last[1]) * (1000 if last[2] else 1))
    return None
