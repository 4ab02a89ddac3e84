"""Puts a paper's values beside ours, and says where the two measure different things."""

import re
from statistics import fmean

from icl_selectors.core.plural import counted
from icl_selectors.core.study_state import Published
from icl_selectors.report.labels import as_asked
from icl_selectors.report.panels import AVERAGE, Panel, Row

# Removing duplicates in another way moves a pool's size a little; a partial copy of the data moves it a lot.
_POOL_TOLERANCE = 0.1


def add_published(panels: list[Panel], published: Published) -> None:
    by_task: dict[str, Panel] = {}
    for panel in (panel for panel in panels if not panel.members):
        task = panel.rows[0].runs[0].task
        if task in published.tasks and published.tasks[task].metric == panel.metric:
            by_task[panel.task] = panel
            for row in panel.rows:
                name = (
                    row.selector if row.selector in published.scores else re.sub(r"\(.*\)", "", as_asked(row.selector))
                )
                if (score := published.scores.get(name, {}).get(task)) is not None:
                    row.published = score / panel.scale
                    row.not_comparable = _differences(row, name, published)
    for panel in panels:
        if panel.task == AVERAGE and all(task in by_task for task in panel.members):
            for row in panel.rows:
                _average(row, [part for task in panel.members for part in by_task[task].rows])


def _differences(row: Row, name: str, published: Published) -> list[str]:
    """`name` is the one under which the paper has the row's selector."""
    run = row.runs[0]
    task = published.tasks[run.task]
    reasons = [task.caveat] if task.caveat else []
    if published.model not in (run.model_settings.get("pretrained"), run.model_settings.get("model")):
        reasons.append(f"the paper's model is {published.model}")
    if row.shots != published.num_fewshot:
        reasons.append(f"the paper uses {counted(published.num_fewshot, 'shot')}")
    if run.docs != task.docs:
        reasons.append(f"the paper scores {task.docs:,} docs")
    if run.record and run.selected and abs(run.record.pool_size - task.pool) > _POOL_TOLERANCE * task.pool:
        reasons.append(f"the paper's pool has {task.pool:,} rows")
    is_plain = name.partition("@")[0] == run.method  # any other name is a label, which may stand for options
    for option, value in run.changed_options.items():
        in_label = f"{option}=" in row.selector and f"{option}=" not in name
        if in_label or (is_plain and option != "checkpoint"):  # with trained_on, a study adds a checkpoint itself
            reasons.append(f"the paper's {name} is without {option}={value}")
    if caveat := published.caveats.get(name, {}).get(run.task):
        reasons.append(caveat)
    return reasons


def _average(row: Row, task_rows: list[Row]) -> None:
    parts = [
        part for part in task_rows if (part.model, part.selector, part.shots) == (row.model, row.selector, row.shots)
    ]
    values = [part.published for part in parts if part.published is not None]
    if len(values) == len(parts):
        row.published = fmean(values)
        if any(part.not_comparable for part in parts):
            row.not_comparable = ["some of its tasks are not comparable"]
