"""Has an LM write text through lm-eval's own interface, once for each prompt."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.core import hardware
from icl_selectors.core.backends import HF_NAMES
from icl_selectors.core.prompting import Prompting, WriterSettings
from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.models.chat_only import is_chat_only
from icl_selectors.harness.models.scorer import LMScorer
from icl_selectors.harness.protocols import LM
from icl_selectors.selection.options import Options

BLOCK = 64  # prompts a call. Blocks are fixed, so that a resumed run makes the batches of one that was not stopped.

Generation = Sequence[Any]  # a prompt or a chat, and the generation settings
LOADING = ("backend", "model_args", "device", "batch_size")


class EvaluatedModel(LMScorer):
    """The model of a run, which also knows how the run prompts it."""

    prompting = Prompting()

    def prompted(self, flags: Mapping[str, Any]) -> Self:
        self.prompting = Prompting.of(flags)
        return self


class LMWriter(LMScorer):
    """Loaded and released as a scorer is."""

    role = "writer"

    @classmethod
    def like(cls, scorer: LMScorer) -> "LMWriter":
        return cls(scorer._model, scorer._arguments, **scorer._settings)  # type: ignore[arg-type]

    @property
    def is_chat_only(self) -> bool:
        return is_chat_only(self._model)

    def _ask(self, lm: LM, requests: Sequence[Generation]) -> list[Any]:
        from lm_eval.api.instance import Instance

        def written(prompt: Any) -> Any:
            return prompt if isinstance(prompt, str) else lm.apply_chat_template(prompt["messages"], prompt["asks"])

        instances = [Instance("generate_until", {}, (written(one), dict(settings)), 0) for one, settings in requests]
        quiet = {"disable_tqdm": True} if hasattr(lm, "tok_encode") else {}
        return [text or "" for text in lm.generate_until(instances, **quiet)]

    def _check(self, lm: LM) -> None:
        """Writing needs no log-likelihoods."""


def as_chat(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> dict[str, Any]:
    """Stands in for the writer's chat template, so that cached texts are found without loading it."""
    return {"messages": messages, "asks": add_generation_prompt}


def writer_for(options: Options, scorer: object) -> tuple[LMWriter, Prompting]:
    """The model that `rationales=` names, where `true` is the one under evaluation, and how `writer=` asks it."""
    own = WriterSettings.model_validate(options.writer if isinstance(options.writer, dict) else {})
    writer = _model(str(options.rationales), own, scorer, getattr(options, "device", "auto"))
    of_run = scorer.prompting if isinstance(scorer, EvaluatedModel) else Prompting()
    prompting = Prompting(**own.model_dump(exclude=set(LOADING)))
    if options.writer == "run" or (options.writer is None and options.rationales == "true" and writer.is_chat_only):
        prompting = of_run
    elif options.writer is None and of_run != Prompting():
        log.warning(
            "The rationales are written without this run's chat template, system instruction and --gen_kwargs. "
            "Add writer=run to use them, or writer={} to keep it so."
        )
    return writer, prompting.model_copy(update={"apply_chat_template": True} if writer.is_chat_only else {})


def _model(name: str, own: WriterSettings, scorer: object, device: str) -> LMWriter:
    if name == "true":
        if not isinstance(scorer, LMScorer):
            raise SelectorError("rationales=true has no model under evaluation here. Name one: rationales=NAME.")
        if loading := [key for key in LOADING if getattr(own, key)]:
            raise SelectorError(f"The writer's {loading[0]} is for another model. Name it: rationales=NAME.")
        return LMWriter.like(scorer)
    backend = own.backend or "hf"
    arguments = {"model" if is_chat_only(backend) or "completions" in backend else "pretrained": name} | own.model_args
    if backend not in HF_NAMES:
        return LMWriter(backend, arguments, own.device, own.batch_size)
    device = str(hardware.pick_device(own.device or device))
    return LMWriter(backend, arguments, device, own.batch_size, use_kernels=False)


def stored_generations(writer: LMWriter, requests: Sequence[Generation], task: str) -> tuple[list[str], float]:
    """Each request's text, and the seconds that those in the cache once took."""
    keys = [cache.digest("generation", writer.identity, request) for request in requests]
    found = {key: entry for key in keys if (entry := cache.read_json("scores", key))}
    saved, cached = sum(entry["seconds"] for entry in found.values()), sum(key in found for key in keys)
    log.info(
        f"{task}: rationales need {len(keys):,} generations by the LM, of which {cached:,} are cached. "
        "It is safe to stop and resume."
    )

    def lacking(block: range) -> list[int]:
        for place in block:
            if keys[place] not in found and (entry := cache.read_json("scores", keys[place])):
                found[keys[place]] = entry  # another process wrote it
        return [place for place in block if keys[place] not in found]

    def write(block: range) -> None:
        places, started = lacking(block), time.perf_counter()
        texts = writer.answers([requests[place] for place in places])
        seconds = (time.perf_counter() - started) / len(places)
        for place, text in zip(places, texts, strict=True):
            found[keys[place]] = {"text": text, "seconds": seconds}
            cache.write_json("scores", keys[place], found[keys[place]])
        progress.update(len(places))

    size, every = max(BLOCK, writer.smallest_call), range(len(keys))
    blocks = {cache.digest(keys[start : start + size]): every[start : start + size] for start in every[::size]}
    try:
        with tqdm(total=len(keys) - cached, desc="Writing rationales", unit="row", delay=2) as progress:
            cache.share(blocks, done=lambda block: not lacking(block), work=write)
    finally:
        writer.release()
    return [found[key]["text"] for key in keys], saved
