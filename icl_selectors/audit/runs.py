"""Audits the runs under some folders."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from icl_selectors.audit.pairs import ENCODER, THRESHOLD, compared_texts, judge
from icl_selectors.errors import SelectorError
from icl_selectors.report.audit_file import StoredAudit
from icl_selectors.report.discovery import find_runs
from icl_selectors.report.scores import newest_runs
from icl_selectors.report.shown import Shown, shown_in


def audit_runs(
    paths: Sequence[Path], encoder: str, threshold: float | None, device: str, *, ignore_answers: bool
) -> StoredAudit:
    by_task = _shown_by_task(paths)
    from icl_selectors.encoding.embedder import Embedder  # only now, so that a wrong folder is reported at once
    from icl_selectors.encoding.language import MULTILINGUAL, looks_foreign

    embedder = Embedder(encoder, device)
    audit = StoredAudit(
        encoder=encoder,
        encoder_revision=embedder.source.revision,
        threshold=THRESHOLD if threshold is None else threshold,
        ignore_answers=ignore_answers,
    )
    if threshold is None and encoder != ENCODER:
        audit.warnings.append(f"The audit's threshold was set for {ENCODER}, and may not suit {encoder}.")
    for task, runs in by_task.items():
        texts = sorted({text for shown in runs.values() for text in compared_texts(shown).values()})
        audit.warnings += [f"In the audit of {task}, {warning}" for warning in embedder.warnings(texts)]
        docs = [doc for shown in runs.values() for doc in shown.docs]
        sides = [doc.question for doc in docs], [shot[1] for doc in docs for shot in doc.shots]
        if encoder == ENCODER and any(looks_foreign(embedder.source, side) for side in sides):
            audit.warnings.append(
                f"The docs or the shots of {task} do not look like English, so the audit may miss rewordings and "
                f"translations. Pass --encoder {MULTILINGUAL}."
            )
        vectors = dict(zip(texts, embedder.encode(texts)[:, 0].float().cpu().numpy(), strict=True))
        for digest, shown in runs.items():
            audit.findings[digest] = judge(shown, vectors, audit.threshold, ignore_answers=ignore_answers)
    return audit


def _shown_by_task(paths: Sequence[Path]) -> dict[str, dict[str, Shown]]:
    findings, _ = find_runs(paths)
    by_task: dict[str, dict[str, Shown]] = defaultdict(dict)
    for run in newest_runs(findings.runs, []):
        if shown := shown_in(run, findings.texts):
            by_task[run.task_label][shown.digest()] = shown
    if not by_task:
        raise SelectorError(
            f"Nothing was audited: no run under {', '.join(map(str, paths))} has its shots recorded. That needs "
            "--log_samples and a selector, as in --fewshot_sampler random, since lm-eval's own samplers record none. "
            + " ".join(findings.notes[:3])
        )
    return by_task
