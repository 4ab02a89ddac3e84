"""What the selectors that train an encoder share: the guards against leaks, checkpoints, and fitting only once."""

import abc
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import torch
from pydantic import Field

from icl_selectors import cache
from icl_selectors.cache import costs
from icl_selectors.core import files
from icl_selectors.core.copies import Question
from icl_selectors.core.precision import precision_name
from icl_selectors.encoding import forward
from icl_selectors.errors import SelectorError, UnsuitableTaskError, log
from icl_selectors.selection.folds import FEWEST_ROWS
from icl_selectors.selection.options import HARMLESS, EncoderOptions
from icl_selectors.selection.query import as_query
from icl_selectors.selectors.dense import DenseSelector
from icl_selectors.training import loop
from icl_selectors.training.checkpoint import Checkpoint, Manifest

REVISIONS = {"ceil": 2}  # of a method, 1 by default; raise it when the same options would train other weights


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
    saved_seconds: float = 0  # of cached work that went into it


class TrainedSelector(DenseSelector[TrainedOptionsT]):
    method: str  # whose checkpoints it reads and writes
    rows: list[int]  # those that it may learn from
    settings: dict[str, Any]  # the options that shape the weights, resolved
    learns_from_outputs = True
    _trains = True
    _checkpoint: Checkpoint | None

    def trained(self) -> Checkpoint:
        """The checkpoint that was given, or else the one in the cache, which is made if need be."""
        if self._checkpoint is None:
            self._checkpoint = self._stored(self.method, self.settings, self._fit)
        return self._checkpoint

    def save(self, folder: str | Path) -> None:
        """Write the trained selector to a new folder, for `checkpoint=`."""
        self._fitted_source().only_fit()
        self.trained().copy_to(Path(folder).expanduser().absolute())

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | self.settings

    def identity(self) -> list[object]:
        return [*super().identity(), None if self.options.checkpoint else self._fit_keys(self.method, self.settings)[0]]

    @property
    def _learns_in_this_run(self) -> bool:
        return not self.options.checkpoint

    @property
    def is_trained(self) -> bool:
        """Whether `trained` has nothing left to do."""
        return (
            bool(self._checkpoint) or cache.find("checkpoints", self._fit_keys(self.method, self.settings)[0]).exists()
        )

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
        return super()._idle_options() | dict.fromkeys(sorted(of_training), "a checkpoint is not trained again")

    def _training_data(self) -> list[object]:
        return [self.pool.digest, self.rows, self._teacher()]

    def _tasks_learnt(self) -> str | None:
        return self.context.task

    def _questions_learnt(self) -> list[Question]:
        return [form for row in self.rows for form in self.context.forms(self.pool.questions[row])]

    def _rows_to_learn_from(self) -> list[int]:
        rows = self.learnable_rows()
        labelled = sum(bool(shot.output) for shot in self.pool.shots)
        ways_out = "Use mlsm or bm25, or pass checkpoint=DIR from another task."
        if not labelled:
            raise UnsuitableTaskError(f"{self.name} learns from outputs, and the pool has none. {ways_out}")
        if len(rows) < FEWEST_ROWS <= labelled:
            raise UnsuitableTaskError(
                f"{self.name} learns from the pool's outputs, but this pool is the evaluation split, so it would have "
                f"seen the answers. Pass folds=5, or name other rows with pool=. Or: {ways_out}"
            )
        if len(rows) < FEWEST_ROWS:
            raise UnsuitableTaskError(
                f"{self.name} needs {FEWEST_ROWS} rows to learn from, not {len(rows)}. {ways_out}"
            )
        if len(outputs := {self.pool.examples[row].output for row in rows}) == 1:
            raise UnsuitableTaskError(
                f"{self.name} has nothing to learn: the pool has one class, {outputs.pop()!r:.60}. {ways_out}"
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
            seen = checkpoint.count_inputs_trained_on((text, self.context.bare(text)) for text in docs)
        else:
            seen = checkpoint.count_trained_on(self.context.forms(doc.question) for doc in docs)
        self.facts["evaluation_docs_trained_on"] = seen
        problem = (
            f"checkpoint {folder} was trained on {seen} of this task's evaluation docs, so it has seen their answers."
        )
        if seen > len(self.context.withheld) / 2:
            raise UnsuitableTaskError(f"The {problem} Fit it on other rows.")
        if seen and self.options.twins == "drop":
            raise UnsuitableTaskError(f"The {problem} Fit it on other rows, or accept that with twins=keep.")
        if seen:
            log.warning(f"{self.context.task}: the {problem}")
        return checkpoint

    def _train(self) -> None:
        checkpoint = self.trained()
        self.encoder = self._open(str(checkpoint.folder))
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

    def _fit_keys(self, method: str, settings: dict[str, Any]) -> list[str]:
        """The key under the precision's own name, then one that earlier runs with dtype=auto may have used."""
        shaping = {name: value for name, value in settings.items() if name != "scorer"}  # `_teacher` names it
        data = self._training_data()
        automatic = self._open(self.settings["encoder"], "auto").dtype == self.base.dtype
        names = [precision_name(self.base.dtype), *["auto"] * automatic]
        recipe = REVISIONS.get(method, 1), method, self.seed, shaping
        return [cache.digest(*recipe, name, self.base.source.revision, data) for name in names]

    def _stored(self, method: Any, settings: dict[str, Any], fit: Callable[[str], Fit]) -> Checkpoint:
        """Of several processes, one trains and the others wait for its checkpoint."""
        key, *_ = keys = self._fit_keys(method, settings)
        with cache.lock(key):
            for known in keys:
                if checkpoint := cache.read_folder("checkpoints", known, Checkpoint.open):
                    costs.note(key, checkpoint.manifest.seconds)
                    return checkpoint
            resumed = next((known for known in keys if cache.read_notes("training", known)), key)
            forward.unload()
            started = time.perf_counter()
            devices = [self.base.device] if self.base.device.type == "cuda" else []
            with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
                torch.manual_seed(self.seed)
                result = fit(resumed)
            manifest = Manifest(
                selector=method,
                task=self._tasks_learnt(),
                scorer=self._teacher()[0],
                options=settings,
                seed=self.seed,
                base_revision=self.base.source.revision,
                training=result.training,
                lm_calls=result.lm_calls,
                seconds=time.perf_counter() - started + result.saved_seconds,
            )
            files.remove(folder := cache.target("checkpoints", key))
            learnt = self._questions_learnt()
            checkpoint = Checkpoint.write(folder, manifest, result.models, self.base.source.tokenizer(), learnt)
            cache.seal_folder(folder)
            loop.forget(resumed)
        costs.note(key, result.saved_seconds)
        del result
        forward.unload()
        return checkpoint
