"""The paper's analyses of one task. Each method yields its results as they become ready."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from icl_selectors.analysis import figures, probe
from icl_selectors.analysis.results import Result, Row
from icl_selectors.analysis.similarity import mean_similarity
from icl_selectors.analysis.sources import Source
from icl_selectors.encoding.cka import cka
from icl_selectors.encoding.encoder import Encoder
from icl_selectors.errors import SelectorError
from icl_selectors.examples import fixed_labels
from icl_selectors.selection.pool import sample_rows
from icl_selectors.selectors.trained import TrainedSelector
from icl_selectors.training.retrievers import EXTREMES

CKA_ROWS = 2000

Choice = tuple[str, Mapping[str, Any]]  # a selector's name and options


@dataclass
class Suite:
    source: Source
    compared: Mapping[str, Choice]  # by label
    mlsm_options: Mapping[str, Any]  # these also name the untrained encoder
    epr_options: Mapping[str, Any]
    text_encoder: str
    seed: int
    shots: int
    limit: int | None

    def check(self, analyses: Sequence[str]) -> None:
        """Whatever can be refused is refused before any work."""
        if {"probe", "candidates"} & set(analyses):
            self._selector("epr", self.epr_options)
        if {"cka", "weights"} & set(analyses):
            self._selector("mlsm", self.mlsm_options)
        if {"cka", "similarity"} & set(analyses):
            for choice in self.compared.values():
                self._selector(*choice)
        if "candidates" in analyses or ("similarity" in analyses and not self._has_labels):
            self._sentence_encoder()

    def cka(self) -> Iterator[Result]:
        base = self._selector("mlsm", self.mlsm_options)
        texts = [base.pool.inputs[row] for row in sample_rows(len(base.pool), CKA_ROWS, self.seed)]
        layers = base.encoder.encode(texts, range(1, base.encoder.depth + 1), unit=False).unbind(1)
        settings = self._settings(encoder=base.options.encoder, rows=len(texts))
        between = cka(layers).numpy()
        rows: list[Row] = [
            {"layer": layer, "other_layer": other, "cka": value}
            for layer, values in enumerate(between.tolist(), 1)
            for other, value in enumerate(values, 1)
        ]
        yield Result("cka_layers", settings, rows, "CKA between the encoder's layers", figures.heat_map(between))

        against = {}
        for label, choice in self.compared.items():
            opened = self.source.open(*choice, self.seed)
            if isinstance(retriever := opened.selector, TrainedSelector):
                opened.learn()
                trained = getattr(retriever, "query_encoder", retriever.encoder)  # CEIL trains only the former
                against[label] = cka(layers, trained.encode(texts, unit=False).unbind(1))[:, 0].tolist()
        if against:
            rows = [
                {"retriever": label, "layer": layer, "cka": value}
                for label, values in against.items()
                for layer, value in enumerate(values, 1)
            ]
            title = "CKA with a trained retriever's last layer"
            yield Result("cka_retriever", settings, rows, title, figures.by_layer(against, "linear CKA"))

    def similarity(self) -> Iterator[Result]:
        source, by_doc, estimates = self.source, [], {}
        encoder = None if self._has_labels else self._sentence_encoder()
        answers = {doc: source.answers(doc) for doc in self._docs}
        for label, choice in self.compared.items():
            ranked = source.select(source.open(*choice, self.seed), self._docs, self.shots)
            if not (docs := [doc for doc in self._docs if ranked[doc].ids and answers[doc]]):
                raise SelectorError(f"No doc of {source.name} has both an answer and a shot to compare it with.")
            shown = [[source.examples[shot].output for shot in ranked[doc].ids] for doc in docs]
            values = mean_similarity(list(zip(map(answers.__getitem__, docs), shown, strict=True)), encoder)
            estimates[label] = (_estimate(values), len(docs))
            by_doc += [
                {"selector": label, **self._doc(doc), "gold": answers[doc][0], "similarity": value}
                for doc, value in zip(docs, values, strict=True)
            ]
        settings = self._settings(shots=self.shots, measure=_measure(encoder))
        rows: list[Row] = [
            {"selector": label, "docs": docs, "similarity": mean, "standard_error": error}
            for label, ((mean, error), docs) in estimates.items()
        ]
        drawing = figures.bars({"": {label: found[0] for label, found in estimates.items()}}, "mean similarity")
        yield Result("output_similarity", settings, rows, "Likeness of the shots' outputs to the gold output", drawing)
        yield Result("output_similarity_docs", settings, by_doc)

    def weights(self) -> Iterator[Result]:
        mlsm: Any = self.source.open("mlsm", self.mlsm_options, self.seed).learn().selector
        whole_blocks = math.ceil(len(self._docs) / mlsm.block_size) * mlsm.block_size  # as an evaluation has them
        weights = mlsm.weights(self.source.queries[:whole_blocks])[: len(self._docs)]
        rows = [
            self._doc(doc) | {f"layer_{layer}": weight for layer, weight in zip(mlsm.layers, values, strict=True)}
            for doc, values in enumerate(weights.tolist())
        ]
        settings, drawing = self._settings(encoder=mlsm.options.encoder), figures.spreads(weights, mlsm.layers)
        yield Result("mlsm_weights", settings, rows, "The weights that MLSM gives its layers", drawing)

    def probe(self) -> Iterator[Result]:
        epr, anchors, ranked = self._scored
        hits = probe.layer_hits(epr.encoder, epr.pool.inputs, anchors, [candidates[0] for candidates in ranked])
        accuracies, chance = [count / len(anchors) for count in hits], min(1, probe.TOP / (len(epr.pool) - 1))
        rows: list[Row] = [
            {"layer": layer, "accuracy": accuracy, "chance": chance} for layer, accuracy in enumerate(accuracies, 1)
        ]
        settings = self._settings(encoder=epr.options.encoder, anchors=len(anchors), candidates=len(ranked[0]))
        drawing = figures.by_layer({"cosine on this layer": accuracies}, f"top-{probe.TOP} accuracy", chance)
        yield Result("layer_probe", settings, rows, "How often a layer finds the LM's best shot", drawing)

    def candidates(self) -> Iterator[Result]:
        epr, anchors, ranked = self._scored
        examples, extremes = epr.pool.examples, min(EXTREMES, len(ranked[0]) // 2)
        text = self._sentence_encoder()
        rows: list[Row] = []
        estimates: dict[str, dict[str, figures.Estimate]] = {"positives": {}, "negatives": {}}
        for side, encoder in (("input", text), ("output", None if self._has_labels else text)):
            texts = [getattr(example, side) for example in examples]
            ends = (slice(extremes), slice(-extremes, None))
            comparisons = [
                ([texts[anchor]], [texts[row] for row in candidates[end]])
                for end in ends
                for anchor, candidates in zip(anchors, ranked, strict=True)
            ]
            values = mean_similarity(comparisons, encoder)
            for kind, part in zip(estimates, (values[: len(anchors)], values[len(anchors) :]), strict=True):
                mean, error = estimates[kind][f"{side} ({'cosine' if encoder else 'exact match'})"] = _estimate(part)
                measured = {"measure": _measure(encoder), "similarity": mean, "standard_error": error}
                rows.append({"side": side, "group": kind, **measured})
        settings = self._settings(anchors=len(anchors), candidates=len(ranked[0]))
        title = "Likeness of an anchor to the LM's best and worst shots"
        yield Result("candidate_similarity", settings, rows, title, figures.bars(estimates, "mean similarity"))

    @cached_property
    def _scored(self) -> tuple[Any, list[int], list[list[int]]]:
        """EPR before training, its anchors, and their candidates in the LM's order."""
        epr = self._selector("epr", self.epr_options)
        anchors, ranked, _ = epr.ranked_candidates()
        return epr, anchors, ranked

    @cached_property
    def _has_labels(self) -> bool:
        return fixed_labels(self.source.examples) is not None

    @property
    def _docs(self) -> range:
        return range(len(self.source.queries))[: self.limit]

    def _selector(self, name: str, options: Mapping[str, Any]) -> Any:
        """A new one each time, so that only one selector's vectors are in memory. The cache keeps their work."""
        return self.source.open(name, options, self.seed).selector

    def _sentence_encoder(self) -> Encoder:
        return Encoder(self.text_encoder, self.mlsm_options.get("device", "auto"), "float32")

    def _settings(self, **settings: object) -> Row:
        return {"task": self.source.name, **settings}

    def _doc(self, doc: int) -> Row:
        return {"doc_id": doc, "query": self.source.queries[doc]}


def _estimate(values: Sequence[float]) -> figures.Estimate:
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return statistics.fmean(values), error


def _measure(encoder: Encoder | None) -> str:
    return f"cosine of {encoder.source.name}" if encoder else "exact match"
