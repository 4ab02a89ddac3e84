"""Finds the runs under some folders, and names them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from icl_selectors.core.record import STOCK
from icl_selectors.core.study_state import CELLS_FOLDER, STATE_FILE, StudyState, read_state
from icl_selectors.errors import SelectorError
from icl_selectors.report.checkpoints import mark_checkpoints
from icl_selectors.report.labels import differing_keys, tell_apart, without_controls
from icl_selectors.report.notes import Note
from icl_selectors.report.replays import name_replays
from icl_selectors.report.runs import Findings, Run, is_results_file, read_results


def find_runs(paths: Sequence[Path]) -> tuple[Findings, list[StudyState]]:
    files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise SelectorError(f"{path} does not exist")
        files.update(file.resolve() for file in (path.rglob("*.json") if path.is_dir() else [path]))
    study_folders = sorted(
        file.parent for file in files if file.name == STATE_FILE and (file.parent / CELLS_FOLDER).is_dir()
    )
    findings = Findings()
    states = [_read_study(folder, findings) for folder in study_folders]
    for file in sorted(files):
        # A study's folder also keeps cells from earlier settings, which only its state can tell from current ones.
        if is_results_file(file) and not any(file.is_relative_to(folder / CELLS_FOLDER) for folder in study_folders):
            read_results(file, findings)
    if not any(run.scores for run in findings.runs):
        where = ", ".join(map(str, paths))
        hint = "Run lm_eval with --output_path and --log_samples, or run icl-select compare."
        raise SelectorError(f"No lm-eval scores under {where}. {' '.join(findings.notes[:3]) or hint}")
    _name_models_and_selectors(findings.runs)
    _name_tasks(findings)
    mark_checkpoints(findings.runs)
    return findings, states


def _read_study(folder: Path, findings: Findings) -> StudyState:
    state = read_state(folder)
    for cell in state.cells:
        if cell.status == "failed":
            findings.notes.append(Note("Failed: {cells}: {error}", cells=cell.describe(), error=cell.error))
        elif cell.status == "done":
            files = sorted((folder / CELLS_FOLDER / cell.folder).glob("results_*.json"))
            if not files:
                findings.notes.append(Note(f"Missing from {CELLS_FOLDER}/: {{cells}}.", cells=cell.describe()))
            for run in (run for file in files for run in read_results(file, findings)):
                run.model = cell.model
                as_asked = run.shots and run.record and run.record.reason is None
                # A task's YAML may name a selector of its own, and a replay with no label has its first name.
                if as_asked and cell.sampler != STOCK and cell.sampler.partition("(")[0] != "replay":
                    run.selector = cell.sampler
                    run.options.pop("checkpoint", None)  # with trained_on, each seed has its own
    if pending := sum(cell.status == "pending" for cell in state.cells):
        findings.notes.append(f"{pending} of the study's {len(state.cells)} cells have not run yet.")
    if state.scorer:
        findings.notes.append(
            f"Selectors that need an LM learned from the scores of {state.scorer}, whichever model is evaluated."
        )
    return state


def _name_models_and_selectors(runs: list[Run]) -> None:
    # lm-eval records no revision when it cannot reach the Hub, which does not make it another model.
    revisions = defaultdict(set)
    for run in (run for run in runs if run.model_settings["weights"]):
        revisions[run.model].add(run.model_settings["weights"])
    for run in (run for run in runs if len(revisions[run.model]) == 1):
        (run.model_settings["weights"],) = revisions[run.model]
    for run, label in zip(runs, tell_apart([(run.model, run.model_settings) for run in runs]), strict=True):
        run.model = label
    # A selector's resolved options may rightly differ from task to task.
    by_task = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    for same_task in by_task.values():
        name_replays(same_task)
        labels = tell_apart([(run.selector, run.options) for run in same_task])
        for run, label in zip(same_task, labels, strict=True):
            run.selector = without_controls(label, list(run.record.controls_ignored) if run.record else [])


def _name_tasks(findings: Findings) -> None:
    """Runs share a task label, and so a table, only if they share the docs and the task's definition."""
    by_task = defaultdict(list)
    for run in findings.runs:
        by_task[run.task].append(run)
    for task, runs in by_task.items():
        variants = [_variant(run, runs) for run in runs]
        numbers = {variant: number for number, variant in enumerate(dict.fromkeys(variants), 1)}
        for run, variant in zip(runs, variants, strict=True):
            run.task_label = task if len(numbers) == 1 else f"{task} #{numbers[variant]}"
        if len(numbers) > 1:
            causes = differing_keys([run.task_settings for run in runs])
            if len({variant[1:] for variant in variants}) > 1:
                causes.insert(0, "docs")
            text = (
                "Runs of {tasks} differ in their {causes}. They are numbered as tasks of their own, and never paired."
            )
            findings.notes.append(Note(text, tasks=task, causes=", ".join(causes)))


def _variant(run: Run, same_task: list[Run]) -> tuple[str, int, str | None]:
    digest = run.samples.docs_digest if run.samples else None
    if digest is None:
        # With no samples it is never paired, so it may stand beside the only runs that could have its docs.
        digests = {other.samples.docs_digest for other in same_task if other.samples and other.docs == run.docs}
        digest = digests.pop() if len(digests) == 1 else None
    return repr(run.task_settings), run.docs, digest
