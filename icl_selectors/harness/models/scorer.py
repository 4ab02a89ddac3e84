"""Scores candidate shots for a selector, through lm-eval's own LM interface."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from icl_selectors.core import hardware
from icl_selectors.core.backends import fast_backend
from icl_selectors.core.pairs import model_arguments
from icl_selectors.core.scorer import Request, Scorer
from icl_selectors.errors import SelectorError, brief
from icl_selectors.harness.models import engines, server
from icl_selectors.harness.models.model_identity import model_identity
from icl_selectors.harness.patching import patches
from icl_selectors.harness.protocols import LM

LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_", "GROUP_", "MASTER_", "TORCHELASTIC_", "ACCELERATE_")


def named_scorer(name: str, device: str) -> Scorer:
    """The scorer for the option `scorer=NAME`. Like an encoder, it fetches no kernels from the Hub."""
    return LMScorer("hf", {"pretrained": name}, str(hardware.pick_device(device)), use_kernels=False)


def _scores(lm: LM, requests: Sequence[Request]) -> list[float]:
    from lm_eval.api.instance import Instance

    instances = [Instance("loglikelihood", {}, (prompt, answer), 0) for prompt, answer in requests]
    quiet = {"disable_tqdm": True} if hasattr(lm, "tok_encode") else {}
    return [float(score) for score, _ in lm.loglikelihood(instances, **quiet)]


def _server_scores(lm: LM) -> bool:
    """Asks with a request too short to be refused for its length. A server that ignores `echo` would score it 0."""
    with server.explaining_failures(lm):
        try:
            return _scores(lm, [("One two three four", " cabbage")])[0] < 0
        except (KeyError, TypeError):
            return False
        except server.FAILURES as error:
            if server.status_of(error) in server.BAD_REQUEST:
                return False
            raise


class LMScorer:
    """`model` and `model_args` are the harness's. A model given by name is loaded only while scores are needed."""

    role = "scorer"

    def __init__(
        self,
        model: Any,
        model_args: str | Mapping[str, Any] | None = None,
        device: str | None = None,
        batch_size: int | str | None = None,
        use_kernels: bool | None = None,
    ) -> None:
        self._model: str | LM = model
        self._arguments = model_arguments(model_args)
        self._settings = {"device": device, "batch_size": batch_size, "use_kernels": use_kernels}
        self._lm: LM | None = None
        self._process: subprocess.Popen[str] | None = None
        self._is_engine = engines.is_engine(model)

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model for itself, if it ever needs scores."""
        return vars(self) | {"_lm": None, "_process": None}

    @cached_property
    def identity(self) -> dict[str, object]:
        return model_identity(self._model, self._arguments)

    @property
    def smallest_call(self) -> int:
        if int(self._arguments.get("data_parallel_size", 1)) > 1:
            return 100_000  # Ray builds the engines anew for every call
        return 2048 if self._is_engine else 1

    def selecting_beside(self) -> AbstractContextManager[None]:
        """For a run that evaluates this model: the selector takes its card, and lets an engine start afterwards."""
        if not isinstance(self._model, str):
            return hardware.following(getattr(self._model, "device", None))
        if self._is_engine:
            engines.prepare_start()
        return hardware.following(self._arguments.get("device", self._settings["device"]))

    def loglikelihoods(self, requests: Sequence[Request]) -> list[float]:
        return self.answers(requests)

    def answers(self, requests: Sequence[Any]) -> list[Any]:
        # A model loaded by one rank of a launch would wait for the other ranks to join it.
        apart = self._is_engine or int(os.environ.get("WORLD_SIZE", 1)) > 1
        return self._score_apart(requests) if apart and isinstance(self._model, str) else self.score_here(requests)

    def score_here(self, requests: Sequence[Request]) -> list[float]:
        try:
            self._lm = self._lm or self._load()
            with server.explaining_failures(self._lm):
                return self._ask(self._lm, requests)
        except SelectorError:
            raise
        except NotImplementedError as error:
            raise self._no_loglikelihoods() from error
        except Exception as error:  # back ends share no error types
            raise SelectorError(
                f"The {self.role} failed ({brief(error)}). Its work so far is cached: run again."
            ) from error

    def release(self) -> None:
        if not hasattr(self._lm, "base_url"):  # a server's client holds no memory, and has learnt its limits
            self._lm = None
        if self._process is not None:
            self._process.communicate()
            self._process = None
        hardware.free_memory()

    def _no_loglikelihoods(self) -> SelectorError:
        name = self._model if isinstance(self._model, str) else type(self._model).__name__
        return SelectorError(
            f"The back end {name} gives no log-likelihoods, which this selector needs. Name a Hugging Face model to "
            "score with (scorer=EleutherAI/gpt-neo-125m), or pass checkpoint=DIR."
        )

    def _load(self) -> LM:
        from lm_eval.api.registry import get_model

        if isinstance(self._model, str):
            patches.apply_all()
            settings = {name: value for name, value in self._settings.items() if name not in self._arguments}
            lm: LM = get_model(fast_backend(self._model)).create_from_arg_obj(dict(self._arguments), settings)
        else:
            lm = self._model
        server.adopt_length_limit(lm, self._arguments)
        self._check(lm)
        return lm

    def _check(self, lm: LM) -> None:
        if hasattr(lm, "base_url") and not _server_scores(lm):
            raise self._no_loglikelihoods()

    def _ask(self, lm: LM, requests: Sequence[Any]) -> list[Any]:
        return _scores(lm, requests)

    def _score_apart(self, requests: Sequence[Request]) -> list[float]:
        """In a child process, whose end is the one sure way to get a GPU back."""
        lines: list[object] = [requests]
        if self._process is None:
            settings = dict(self._settings)
            if "LOCAL_RANK" in os.environ and str(settings["device"] or "cuda").startswith("cuda"):
                settings["device"] = str(hardware.pick_device())
            if self._is_engine:
                settings["batch_size"] = "auto"
            lines.insert(0, {"model": self._model, "model_args": self._arguments, **settings})
            self._process = subprocess.Popen(
                [sys.executable, "-m", "icl_selectors.harness.models.scorer_process", self.role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={name: value for name, value in os.environ.items() if not name.startswith(LAUNCHER_VARIABLES)},
            )
        assert self._process.stdin and self._process.stdout
        try:
            print(*map(json.dumps, lines), sep="\n", file=self._process.stdin, flush=True)
            answer = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            answer = f"The {self.role}'s process ended early. Its work so far is cached: see its log, and run again."
        if isinstance(answer, str):
            raise SelectorError(answer)
        return list(answer)
