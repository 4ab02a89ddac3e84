"""Has an LM write text through lm-eval's own interface, once for each prompt."""

import time
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from icl_selectors import cache
from icl_selectors.errors import SelectorError, log
from icl_selectors.harness.models.scorer import LMScorer, named_scorer
from icl_selectors.harness.protocols import LM
from icl_selectors.selection.options import Options

BLOCK = 64  # prompts a call. Blocks are fixed, so that a resumed run makes the batches of one that was not stopped.

Generation = Sequence[Any]  # a prompt, and the task's generation settings


class LMWriter(LMScorer):
    """Loaded and released as a scorer is."""

    role = "writer"

    @classmethod
    def like(cls, scorer: LMScorer) -> "LMWriter":
        return cls(scorer._model, scorer._arguments, **scorer._settings)  # type: ignore[arg-type]

    def _ask(self, lm: LM, requests: Sequence[Generation]) -> list[Any]:
        from lm_eval.api.instance import Instance

        instances = [Instance("generate_until", {}, (prompt, dict(settings)), 0) for prompt, settings in requests]
        quiet = {"disable_tqdm": True} if hasattr(lm, "tok_encode") else {}
        return [text or "" for text in lm.generate_until(instances, **quiet)]

    def _check(self, lm: LM) -> None:
        """Writing needs no log-likelihoods."""


def writer_for(options: Options, scorer: object) -> LMWriter:
    """The model that `rationales=` names, where `true` is the one under evaluation."""
    if options.rationales and options.rationales != "true":
        scorer = named_scorer(options.rationales, getattr(options, "device", "auto"))
    if not isinstance(scorer, LMScorer):
        raise SelectorError("rationales=true has no model under evaluation here. Name one: rationales=NAME.")
    return LMWriter.like(scorer)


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
