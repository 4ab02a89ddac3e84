"""The docs and pools of one run, each read once."""

from collections.abc import Hashable, Iterable
from contextlib import suppress

from lm_eval.api.task import ConfigurableTask

from icl_selectors.errors import NoEffectError, UnsuitableTaskError, log
from icl_selectors.harness.protocols import Doc, Task
from icl_selectors.harness.tasks import rendering
from icl_selectors.harness.tasks.leaks import check_query
from icl_selectors.harness.tasks.queries import probes
from icl_selectors.harness.tasks.questions import QuestionReader
from icl_selectors.harness.tasks.sources import Sources, code_key, own_source
from icl_selectors.harness.tasks.task_pool import TaskPool
from icl_selectors.selection.options import Options


class Library:
    def __init__(self, sources: Sources | None = None) -> None:
        self._sources = sources or Sources()
        self._pools: dict[Hashable, TaskPool] = {}
        self._docs: dict[int, list[Doc]] = {}

    def docs_of(self, task: Task) -> list[Doc]:
        """Read once, since `process_docs` may be random."""
        if id(task) not in self._docs:
            self._docs[id(task)] = list(task.eval_docs)
        return self._docs[id(task)]

    def read_docs_first(self, tasks: Iterable[Task]) -> None:
        """So that processing a pool does not change the draws that a later task's docs get."""
        for task in tasks:
            with suppress(Exception):  # `TaskRows` will say why
                check_kind(task)
                self.docs_of(task)

    def pool_of(self, task: Task, reader: QuestionReader, texts: list[str], options: Options, seed: int) -> TaskPool:
        """`texts` are those of the task's docs."""
        docs = self.docs_of(task)
        sources = self._sources.named(options.pool, task, options.pool_size) if options.pool else [own_source(task)]
        alone = all(source.task is task and source.described for source in sources)
        key = id(task) if alone else (*sources, _templates(task), options.query, options.pool_size, seed)
        is_new = alone or key not in self._pools
        pool = TaskPool(task, reader, sources, options, seed) if is_new else self._pools[key]
        if rendering.writes_own_prompts(task) and len(pool.readers) > 1:
            raise UnsuitableTaskError("It builds its prompts in its own code, so its pool must have its own fields.")
        if options.query is not None:
            rows = [entry.doc for entry in probes(pool.entries) if entry.source.task is task]
            check_query(task, rows, docs, options.query, reader)
        if is_new:
            pool.write_examples(options.query, *((docs, texts) if alone else ((), ())))
            self._pools[key] = pool
            _warn_of_unusable(task, pool)
        return pool


def _templates(task: Task) -> str:
    """Equal for tasks that read and write a pool's rows alike."""
    config, shots = task.config, task.fewshot_cfg
    names = ("doc_to_text", "doc_to_target", "doc_to_choice", "gen_prefix", "target_delimiter", "fewshot_delimiter")
    templates = [getattr(owner, name) for owner in (config, shots) for name in names]
    description = config.description if "{" in str(config.description) else ""
    return code_key([str(type(task)), task.OUTPUT_TYPE, sorted(task.features), description, templates])


def _warn_of_unusable(task: Task, pool: TaskPool) -> None:
    causes = {
        "have no answer": pool.rows_without_answer,
        "cannot be shown as shots": pool.unusable_rows - pool.rows_without_answer,
    }
    for cause, count in causes.items():
        if count:
            log.warning(f"{task.config.task}: left out {count:,} pool rows that {cause}.")


def check_kind(task: Task) -> None:
    if not isinstance(task, ConfigurableTask):
        raise NoEffectError("It builds its prompts in its own code.")
    if task.OUTPUT_TYPE == "loglikelihood_rolling":
        raise NoEffectError("It measures perplexity, which uses no shots.")
    if getattr(task, "MULTIMODAL", False):
        raise NoEffectError("Its questions are images or sound, which selectors cannot compare and shots do not carry.")
