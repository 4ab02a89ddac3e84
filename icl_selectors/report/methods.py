"""A paragraph for a paper. It says only what the results files record, and never what is installed here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from icl_selectors.core.plural import counted
from icl_selectors.core.record import STOCK
from icl_selectors.report import wording
from icl_selectors.report.audited import Audit
from icl_selectors.report.checkpoints import series_of
from icl_selectors.report.labels import as_asked, listed, with_options
from icl_selectors.report.panels import Panel
from icl_selectors.report.runs import Run

_HELPERS = {"encoder": "encoder", "rerank": "reranker", "scorer": "scoring LM"}  # the options that name a model
_NAMED = 30
_FEW_TASKS = 5  # each of so few is described


def methods(panels: list[Panel], audit: Audit | None) -> str:
    runs = _runs(panels)
    sentences = [f"We evaluated {_models(runs)} on {_tasks(panels)}, with {versions(panels)}."]
    if few_shot := [run for run in runs if run.shots]:
        selectors = listed(map(_selector, few_shot), _NAMED)
        sentences.append(f"Prompts had {wording.shot_counts(run.shots for run in runs)}, chosen by {selectors}.")
        sentences += [*_helpers(few_shot), *_pools(few_shot)]
        if seeds := sorted({run.seeds[0] for run in few_shot if run.seeds[0] is not None}):
            sentences.append(_it_was("few-shot seed", map(str, seeds)))
    return " ".join([*sentences, *_tuning(runs), *_audit(audit), *_statistics(panels)])


def versions(panels: list[Panel]) -> str:
    runs, named = _runs(panels), []
    for package in runs[0].versions:
        # A run of lm-eval alone owes nothing to this package.
        used = [run for run in runs if run.record or package != "icl-selectors"]
        found = sorted({run.versions[package] or "(version not recorded)" for run in used})
        named += [f"{package} {' or '.join(found)}"] if found else []
    return listed(named)


def _runs(panels: list[Panel]) -> list[Run]:
    return [run for panel in panels if not panel.members for row in panel.rows for run in row.runs]


def _models(runs: list[Run]) -> str:
    def described(name: str, run: Run, *details: str | None) -> str:
        chat = "with its chat template" if run.model_settings.get("chat_template") else None
        known = ", ".join(filter(None, [*details, run.dtype, chat]))
        return f"{name} ({known})" if known else name

    named = []
    for name, series in series_of(runs).items():
        steps = [run.checkpoint.step for run in series if run.checkpoint]
        named.append(
            described(f"{len(steps)} checkpoints of {name}", series[0], f"steps {steps[0]:,} to {steps[-1]:,}")
        )
    for run in (run for run in runs if not run.checkpoint):
        revision = run.model_settings.get("revision") or run.model_settings.get("weights")
        named.append(described(run.model_source, run, revision and f"revision {revision}"))
    return listed(named, _NAMED)


def _tasks(panels: list[Panel]) -> str:
    """A group of lm-eval's stands for its tasks."""
    groups = [panel for panel in panels if panel.is_group]
    by_task = defaultdict(list)
    for panel in panels:
        own = set(panel.members or [panel.task])
        if (panel.is_group or not panel.members) and not any(own < set(group.members) for group in groups):
            by_task[panel.task].append(panel)
    if len(by_task) > _FEW_TASKS:
        total = counted(sum(same[0].docs for same in by_task.values()), "doc")
        some = "a sample of " * any(run.limited for run in _runs(panels))
        metrics = listed(panel.metric for same in by_task.values() for panel in same)
        return f"{len(by_task)} tasks ({listed(by_task, _NAMED)}; {some}{total} in all, scored by {metrics})"
    named = []
    for task, same in by_task.items():
        panel = same[0]
        whole = sum({run.task: run.all_docs for run in panel.rows[0].runs}.values())
        docs = f"{panel.docs:,} of its {whole:,} docs" if panel.docs < whole else counted(panel.docs, "doc")
        tasks = f"{counted(len(panel.members), 'task')}, " if panel.members else ""
        named.append(f"{task} ({tasks}{docs}, scored by {listed(one.metric for one in same)})")
    return listed(named)


def _selector(run: Run) -> str:
    """A study's label, with what it stands for."""
    if run.selector == STOCK:
        return "lm-eval's own sampler"
    name, spelt_out = as_asked(run.selector), with_options(run.method, run.changed_options)
    return name if name.startswith(run.method) and ("(" in name or not run.changed_options) else f"{name} = {spelt_out}"


def _helpers(runs: list[Run]) -> Iterable[str]:
    for option, noun in _HELPERS.items():
        users = defaultdict(list)
        for run in (run for run in runs if run.options.get(option)):
            revision = run.options.get("encoder_revision") if option == "encoder" else None
            users[f"{run.options[option]}{f' (revision {revision[:8]})' if revision else ''}"].append(run.selector)
        if users:
            named = [f"{model} for {listed(map(as_asked, names))}" for model, names in users.items()]
            yield _it_was(noun, named if len(users) > 1 else users)


def _pools(runs: list[Run]) -> Iterable[str]:
    sizes: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for run in runs:
        if run.record and run.selected:
            splits = [name.removeprefix(f"{run.task}:") for name in run.record.pool_sources]
            source = "+".join(splits) or run.options.get("pool") or "the few-shot split"
            sizes[source][run.task_label].add(run.record.pool_size)
    named = []
    for source, tasks in sizes.items():
        if len(tasks) > _FEW_TASKS:
            span = _span([size for own in tasks.values() for size in own])
            rows = f"{span} rows for each of {len(tasks)} tasks"
        else:
            rows = listed(f"{_span(list(own))} rows for {task}" for task, own in tasks.items())
        named.append(f"{source} ({rows})")
    if named:
        yield _it_was("pool", named).removesuffix(".") + ", after duplicates were merged."


def _tuning(runs: list[Run]) -> Iterable[str]:
    """A setting that was changed afterwards is no longer the one that was chosen."""
    notes = [(run, run.record.tuned) for run in runs if run.record and run.record.tuned]
    tuned = [(run, how["model"], rows) for run, how in notes if not how.get("changed_since") and (rows := _held(how))]
    if tuned:
        yield (
            f"The choice of {listed(as_asked(run.selector) for run, _, _ in tuned)} and of the number of shots was "
            f"made with {listed(str(model) for _, model, _ in tuned)} on {_span([rows for _, _, rows in tuned])} rows "
            "held out from the pool, without the evaluation docs."
        )


def _held(tuned: dict[str, Any]) -> int:
    """The rows that `tune` scored. A file that it did not write may hold any note there."""
    with suppress(KeyError, AttributeError, TypeError):
        return sum(map(len, tuned["held_out_rows"].values())) if tuned["model"] else 0
    return 0


def _audit(audit: Audit | None) -> Iterable[str]:
    if audit:
        suspect = sum(int(task.set_aside.sum()) for task in audit.tasks.values())
        yield (
            f"An audit of the shots for contamination ({audit.stored.encoder}, threshold {audit.stored.threshold:g}) "
            f"found {counted(suspect, 'doc')} suspect."
        )


def _statistics(panels: list[Panel]) -> Iterable[str]:
    rows = [row for panel in panels for row in panel.rows]
    if any(row.interval for row in rows):
        several_seeds = any(len(row.seed_scores) > 1 for row in rows)
        yield f"Scores are {'means over the seeds, ' * several_seeds}given with 95% confidence intervals."
    leads = [lead for panel in panels for order in panel.orders for own in order.leads.values() for lead in own]
    families = {
        "from the baseline": [row.difference for row in rows],
        "between models": [one.difference for one in leads],
    }
    if tested := [
        f"the {counted(count, 'difference')} {kind}"
        for kind, family in families.items()
        if (count := sum(map(bool, family)))
    ]:
        yield (
            "Differences were tested in pairs on the same docs (by McNemar's exact test for single runs that are "
            "scored right or wrong, and otherwise by a paired t-test), at p < 0.05 after Holm's correction for "
            f"{' and, separately, '.join(tested)}."
        )


def _it_was(noun: str, values: Iterable[str]) -> str:
    named = list(values)
    return f"The {noun}{'s were' if len(named) > 1 else ' was'} {listed(named, _NAMED)}."


def _span(sizes: Sequence[int]) -> str:
    return " to ".join(dict.fromkeys(f"{size:,}" for size in (min(sizes), max(sizes))))
