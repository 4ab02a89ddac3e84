"""What the selectors that train an encoder share: the guards against leaks, checkpoints, and fitting only once."""

import abc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import torch
from pydantic import Field

from icl_selectors import cache, files
from icl_selectors.encoding.encoder import unload_encoders
from icl_selectors.errors import SelectorError, UnsuitableTaskError, log
from icl_selectors.examples import input_hash
from icl_selectors.selection.context import Lesson
from icl_selectors.selection.options import HARMLESS, EncoderOptions
from icl_selectors.selection.pool import FEWEST_ROWS
from icl_selectors.selection.query import as_query
from icl_selectors.selectors.dense import DenseSelector
from icl_selectors.settings.models import precision_name
from icl_selectors.training import loop
from icl_selectors.training.checkpoint import Checkpoint, Manifest, hashes_to_find


class TrainedOptions(EncoderOptions):
    checkpoint: Annotated[str | None, HARMLESS] = Field(
        None, min_length=1, description="use this folder from `icl-select fit`; do not train"
    )


TrainedOptionsT = TypeVar("TrainedOptionsT", bound=TrainedOptions)


@dataclass(frozen=True)
class Fit:
    models: dict[str, Any]  # by subfolder of the checkpoint
    training: dict[str, Any]
    lm_calls: int = 0


class TrainedSelector(DenseSelector[TrainedOptionsT]):
    """A method names itself in `method`, and adds `_resolve_settings` and `_fit`."""

    method: str  # whose checkpoints it reads and writes
    revision = 1  # raise it when the same options would train other weights
    rows: list[int]  # those that it may learn from
    settings: dict[str, Any]  # the options that shape the weights, resolved
    learns_from_outputs = True
    _trains = True
    _checkpoint: Checkpoint | None

    def trained(self) -> Checkpoint:
        """The checkpoint that was given, or else the one in the cache, which is made if need be."""
        if self._checkpoint is None:
            if calls := self._calls_to_learn():
                log.info(f"{self.name} learns from {self._tasks_learnt() or 'the pool'}, with {calls:,} LM calls.")
            self._checkpoint = self._stored(type(self), self.settings, self._fit)
        return self._checkpoint

    def save(self, folder: str | Path) -> None:
        """Write the trained selector to a new folder, for `checkpoint=`."""
        self._fitted_pipeline().only_fit()
        self.trained().copy_to(Path(folder).expanduser().absolute())

    def resolved_options(self) -> dict[str, Any]:
        options = super().resolved_options()
        return options | {name: value for name, value in self.settings.items() if name in options}

    def identity(self) -> list[object]:
        return [*super().identity(), None if self.options.checkpoint else self._checkpoint_key()]

    @property
    def _learns_in_this_run(self) -> bool:
        return not self.options.checkpoint

    @property
    def is_trained(self) -> bool:
        """Whether `trained` has nothing left to do."""
        return bool(self._checkpoint) or cache.find("checkpoints", self._checkpoint_key()).exists()

    def _calls_to_learn(self) -> int:
        return 0 if self.is_trained else self._calls_to_train()

    def _calls_to_train(self) -> int:
        return 0

    @abc.abstractmethod
    def _resolve_settings(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _fit(self, key: str) -> Fit: ...

    def _teacher(self) -> list[Any]:
        """What the weights depend on beyond the pool and the settings. The first item names the scorer."""
        return [None]

    def _encoder_name(self) -> str:
        return str(self._checkpoint.folder) if self._checkpoint else self.settings["encoder"]

    def _resolve(self) -> None:
        self._checkpoint = None
        if self.options.checkpoint:
            self._checkpoint = self._given_checkpoint(Path(self.options.checkpoint).expanduser())
            self.settings = self._checkpoint.manifest.options
        else:
            self.rows = self._rows_to_learn_from()
            self.settings = self._resolve_settings()
        super()._resolve()
        self.base = self.encoder

    def _idle_options(self) -> dict[str, str]:
        given = self.options.checkpoint
        # One in the cache is a study's, which trained it with these options.
        trained_before = given and Path(given) != cache.find("checkpoints", Path(given).name)
        of_training = self.settings.keys() | {"encoder", "epochs"} if trained_before else ()
        changed = [name for name in of_training if getattr(self.options, name, None) != self.settings.get(name)]
        return super()._idle_options() | dict.fromkeys(sorted(changed), "a checkpoint is not trained again")

    def _training_data(self) -> list[object]:
        return [self.pool.digest, self.rows, self._teacher()]

    @property
    def _lessons(self) -> Sequence[Lesson]:
        """The pools that it learns from: its own, unless it learns across tasks."""
        return self.context.lessons or [Lesson(self.pool, self.context, self.rows)]

    def _tasks_learnt(self) -> str | None:
        return ", ".join(filter(None, (lesson.context.task for lesson in self._lessons))) or None

    def _rows_to_learn_from(self) -> list[int]:
        if self.context.lessons:
            return []
        rows = self.learnable_rows()
        outputs = {self.pool.examples[row].output for row in rows}
        if len(rows) < FEWEST_ROWS or len(outputs) < 2:
            raise UnsuitableTaskError(
                f"{self.name} needs {FEWEST_ROWS} rows that are not evaluation docs, with 2 different outputs, and has "
                f"{len(rows)} and {len(outputs)}. Use mlsm or bm25, or pass checkpoint=DIR from another task."
            )
        return rows

    def _given_checkpoint(self, folder: Path) -> Checkpoint:
        checkpoint = Checkpoint.open(folder)
        if (method := checkpoint.manifest.selector) != self.method:
            raise SelectorError(
                f"The checkpoint {folder} was trained for {method}, not {self.name}. Use it with {method}."
            )
        docs = list(map(as_query, self.context.withheld))
        if checkpoint.manifest.format_version == 1:
            seen = checkpoint.count_trained_on([input_hash(doc), input_hash(self.context.bare(doc))] for doc in docs)
        else:
            seen = checkpoint.count_trained_on(hashes_to_find(self.context.forms(doc.question)) for doc in docs)
        self.facts["evaluation_docs_trained_on"] = seen
        problem = f"{folder} was trained on {seen} of this task's evaluation docs, so it has seen their answers."
        if seen > (len(docs) / 2 if self.options.twins == "keep" else 0):
            raise UnsuitableTaskError(f"{problem} Fit it on other rows. twins=keep accepts up to half of the docs.")
        if seen:
            log.warning(f"{self.context.task}: {problem}")
        return checkpoint

    def _learn(self) -> None:
        checkpoint = self.trained()
        self._encoder = self._open(str(checkpoint.folder))
        manifest, losses = checkpoint.manifest, checkpoint.manifest.training["held_out_loss"]
        self.facts |= {
            "encoder_revision": self.encoder.source.revision,
            "base_revision": manifest.base_revision,
            "trained_on_task": manifest.task,
            "scorer": manifest.scorer,
            "lm_calls": manifest.lm_calls,
            "training": manifest.training,
        }
        if min(losses[1:]) >= losses[0]:
            self.warn(f"training did not lower {self.name}'s held-out loss. It needs more rows or more epochs.")
        self._index()

    def _checkpoint_key(self) -> str:
        return self._fit_keys(type(self), self.settings)[0]

    def _fit_keys(self, kind: type["TrainedSelector"], settings: dict[str, Any]) -> list[str]:
        """The key under the precision's own name, then one that earlier runs with dtype=auto may have used."""
        shaping = {name: value for name, value in settings.items() if name != "scorer"}  # `_teacher` names it
        data = self._training_data()
        automatic = self._open(self.settings["encoder"], "auto").dtype == self.base.dtype
        names = [precision_name(self.base.dtype), *["auto"] * automatic]
        recipe = kind.revision, kind.method, self.seed, shaping
        return [cache.digest(*recipe, name, self.base.source.revision, data) for name in names]

    def _stored(self, kind: type["TrainedSelector"], settings: dict[str, Any], fit: Callable[[str], Fit]) -> Checkpoint:
        """The checkpoint that `fit` makes for that method. Of several processes, one trains and the others wait."""
        key, *_ = keys = self._fit_keys(kind, settings)
        with cache.lock(key):
            for known in keys:
                if checkpoint := cache.read_folder("checkpoints", known, Checkpoint.open):
                    cache.note_cost(key, checkpoint.manifest.seconds)
                    return checkpoint
            resumed = next((known for known in keys if cache.read_notes("training", known)), key)
            unload_encoders()
            started = time.perf_counter()
            devices = [self.base.device] if self.base.device.type == "cuda" else []
            with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
                torch.manual_seed(self.seed)
                with cache.saved_seconds() as reused:
                    result = fit(resumed)
            manifest = Manifest(
                selector=kind.method,
                task=self._tasks_learnt(),
                scorer=self._teacher()[0],
                options=settings,
                seed=self.seed,
                base_revision=self.base.source.revision,
                training=result.training,
                lm_calls=result.lm_calls,
                seconds=time.perf_counter() - started + sum(reused.values()),
            )
            files.remove(folder := cache.target("checkpoints", key))
            questions = [(one.context, one.pool.questions[row]) for one in self._lessons for row in one.rows]
            learnt = [form for context, question in questions for form in context.forms(question)]
            checkpoint = Checkpoint.write(folder, manifest, result.models, self.base.source.tokenizer(), learnt)
            cache.seal_folder(folder)
            loop.forget(resumed)
        for work, seconds in reused.items():
            cache.note_cost(work, seconds)
        del result
        unload_encoders()
        return checkpoint
