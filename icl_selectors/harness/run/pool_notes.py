"""What `pool=` has changed about a task, beyond which rows are shown. The run says it, and its record keeps it."""

from collections.abc import Iterator
from statistics import median

from icl_selectors.harness.tasks import splits
from icl_selectors.harness.tasks.queries import pool_text, probes
from icl_selectors.harness.tasks.shots import Shot, as_shot
from icl_selectors.harness.tasks.task_rows import TaskRows

SHORTEST_REASONING = 50  # bytes: about a sentence, in any script
BARE_SHARE = 0.25  # of the length of an answer with reasoning, below which one has none


def named_pool_warnings(rows: TaskRows, pool: str) -> Iterator[str]:
    if rows.shared and not splits.shares_split(rows.task):
        yield (
            f"pool={pool} holds this task's evaluation rows (its split {splits.evaluation_split(rows.task)!r}). No doc "
            "sees itself, but it sees the answers of others, so the score is not comparable with the task's usual one."
        )
    if rows.task.OUTPUT_TYPE == "generate_until" and not rows.pool.model_written:
        yield from _lack_of_reasoning(rows, pool)


def _lack_of_reasoning(rows: TaskRows, pool: str) -> Iterator[str]:
    """The task's own shots answer at length, and most of the pool's in a fraction of that."""
    task, entries = rows.task, rows.pool.entries
    docs = probes(list(splits.stock_pool(task).values()))
    own = [_answer_bytes(shot, pool_text(task, doc)) for doc in docs if (shot := as_shot(task, doc))]
    if not own or (usual := median(own)) < SHORTEST_REASONING:
        return
    bare = [entry for entry in entries if _answer_bytes(entry.shot, entry.text) < BARE_SHARE * usual]
    if 2 * len(bare) > len(entries):
        yield (
            f"its own shots answer in about {usual:,.0f} bytes, but {len(bare):,} of the {len(entries):,} rows of "
            f"pool={pool} give a bare answer, such as {bare[0].shot.answer.strip()!r:.40}. Shots with no reasoning "
            "teach a model to skip it. Add rationales=true to have it written."
        )


def _answer_bytes(shot: Shot, question: str) -> int:
    """Some templates for shots put the reasoning after the question, and leave the target empty."""
    return len((shot.answer.strip() or shot.text.removeprefix(question)).encode(errors="replace"))
