"""The paper's analyses of one task, and their figures. Each analysis yields its results as they become ready."""

import math
import statistics
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from icl_selectors.encoding.encoder import Encoder
from icl_selectors.encoding.vectors import cka
from icl_selectors.errors import SelectorError
from icl_selectors.examples import fixed_labels
from icl_selectors.files import write_atomically
from icl_selectors.harness.patching.yaml_form import task_options
from icl_selectors.harness.tasks.task_rows import TaskRows
from icl_selectors.report.plots import NEUTRAL, Drawing, picture
from icl_selectors.selection.context import FitContext
from icl_selectors.selection.pipeline import Pipeline
from icl_selectors.selection.pool import sample_rows
from icl_selectors.selectors.dense import nearest_in_blocks
from icl_selectors.selectors.registry import make_selector
from icl_selectors.selectors.trained import TrainedSelector
from icl_selectors.text import csv_text, visible
from icl_selectors.training.objectives import EXTREMES

CKA_ROWS = 2000
TOP = 10  # the layer probe looks among this many nearest rows

Choice = tuple[str, Mapping[str, Any]]  # a selector's name and options
Row = dict[str, object]
Estimate = tuple[float, float | None]  # a mean and its standard error


@dataclass(frozen=True)
class Result:
    """`settings` lead every row of the CSV, so that the files of several tasks can be joined."""

    name: str
    settings: Row
    rows: list[Row]
    title: str = ""
    drawing: Drawing | None = None

    def write(self, folder: Path) -> list[Path]:
        contents = {folder / f"{self.name}.csv": csv_text([self.settings | row for row in self.rows]).encode()}
        if self.drawing:
            contents[folder / f"{self.name}.png"] = picture(partial(self._draw, self.drawing), (6.4, 4.4), "png")
        for path, content in contents.items():
            write_atomically(path, content)
        return list(contents)

    def _draw(self, drawing: Drawing, axes: Axes) -> None:
        subtitle = ", ".join(f"{name}: {value}" for name, value in self.settings.items())
        axes.figure.suptitle(self.title, fontweight="bold")
        axes.set_title(_label(subtitle, 80), fontsize=8, color=NEUTRAL)
        drawing(axes)


@dataclass
class Suite:
    rows: TaskRows
    context: FitContext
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
        yield Result("cka_layers", settings, rows, "CKA between the encoder's layers", partial(heat_map, between))

        against = {}
        for label, choice in self.compared.items():
            opened = self._pipeline(*choice)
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
            yield Result("cka_retriever", settings, rows, title, partial(by_layer, against, "linear CKA", None))

    def similarity(self) -> Iterator[Result]:
        by_doc, estimates = [], {}
        encoder = None if self._has_labels else self._sentence_encoder()
        answers = {doc: self.rows.answers(doc) for doc in self._docs}
        for label, choice in self.compared.items():
            ranked = self._pipeline(*choice).select_docs(self.rows.queries, self._docs, self.shots).by_doc
            if not (docs := [doc for doc in self._docs if ranked[doc].ids and answers[doc]]):
                raise SelectorError(f"No doc of {self.context.task} has both an answer and a shot to compare it with.")
            examples = self.rows.pool.examples
            shown = [[examples[shot].output for shot in ranked[doc].ids[: self.shots]] for doc in docs]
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
        drawing = partial(bars, {"": {label: found[0] for label, found in estimates.items()}}, "mean similarity")
        yield Result("output_similarity", settings, rows, "Likeness of the shots' outputs to the gold output", drawing)
        yield Result("output_similarity_docs", settings, by_doc)

    def weights(self) -> Iterator[Result]:
        mlsm: Any = self._pipeline("mlsm", self.mlsm_options).learn().selector
        whole_blocks = math.ceil(len(self._docs) / mlsm.block_size) * mlsm.block_size  # as an evaluation has them
        weights = mlsm.weights(self.rows.queries[:whole_blocks])[: len(self._docs)]
        rows = [
            self._doc(doc) | {f"layer_{layer}": weight for layer, weight in zip(mlsm.layers, values, strict=True)}
            for doc, values in enumerate(weights.tolist())
        ]
        settings, drawing = self._settings(encoder=mlsm.options.encoder), partial(spreads, weights, mlsm.layers)
        yield Result("mlsm_weights", settings, rows, "The weights that MLSM gives its layers", drawing)

    def probe(self) -> Iterator[Result]:
        epr, anchors, ranked = self._scored
        hits = layer_hits(epr.encoder, epr.pool.inputs, anchors, [candidates[0] for candidates in ranked])
        accuracies, chance = [count / len(anchors) for count in hits], min(1, TOP / (len(epr.pool) - 1))
        rows: list[Row] = [
            {"layer": layer, "accuracy": accuracy, "chance": chance} for layer, accuracy in enumerate(accuracies, 1)
        ]
        settings = self._settings(encoder=epr.options.encoder, anchors=len(anchors), candidates=len(ranked[0]))
        drawing = partial(by_layer, {"cosine on this layer": accuracies}, f"top-{TOP} accuracy", chance)
        yield Result("layer_probe", settings, rows, "How often a layer finds the LM's best shot", drawing)

    def candidates(self) -> Iterator[Result]:
        epr, anchors, ranked = self._scored
        examples, extremes = epr.pool.examples, min(EXTREMES, len(ranked[0]) // 2)
        text = self._sentence_encoder()
        rows: list[Row] = []
        estimates: dict[str, dict[str, Estimate]] = {"positives": {}, "negatives": {}}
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
        yield Result("candidate_similarity", settings, rows, title, partial(bars, estimates, "mean similarity"))

    @cached_property
    def _scored(self) -> tuple[Any, list[int], list[list[int]]]:
        """EPR before training, its anchors, and their candidates in the LM's order."""
        epr = self._selector("epr", self.epr_options)
        return epr, *epr.ranked_candidates()

    @cached_property
    def _has_labels(self) -> bool:
        return fixed_labels(self.rows.pool.examples) is not None

    @property
    def _docs(self) -> range:
        return range(len(self.rows.queries))[: self.limit]

    def _pipeline(self, name: str, options: Mapping[str, Any]) -> Pipeline:
        """A new one each time, so that only one selector's vectors are in memory. The cache keeps their work."""
        presets = task_options(self.rows.task, make_selector(name, **options))
        selector = make_selector(name, seed=self.seed, **presets | dict(options))
        return Pipeline.of(selector, self.rows.pool.examples, self.context)

    def _selector(self, name: str, options: Mapping[str, Any]) -> Any:
        return self._pipeline(name, options).selector

    def _sentence_encoder(self) -> Encoder:
        return Encoder(self.text_encoder, self.mlsm_options.get("device", "auto"), "float32")

    def _settings(self, **settings: object) -> Row:
        return {"task": self.context.task, **settings}

    def _doc(self, doc: int) -> Row:
        return {"doc_id": doc, "query": self.rows.queries[doc]}


def _estimate(values: Sequence[float]) -> Estimate:
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return statistics.fmean(values), error


def _measure(encoder: Encoder | None) -> str:
    return f"cosine of {encoder.source.name}" if encoder else "exact match"


def layer_hits(encoder: Encoder, inputs: Sequence[str], anchors: Sequence[int], positives: Sequence[int]) -> list[int]:
    """For each layer, how many anchors have their positive among their `TOP` nearest other rows of `inputs`."""
    layers = range(1, encoder.depth + 1)
    encoder.vectors(inputs, layers)  # one pass stores them all, and then one layer at a time is in memory
    hits = []
    for layer in layers:
        pool = encoder.vectors(inputs, [layer])
        found = nearest_in_blocks(pool, pool.take(anchors), TOP, ({anchor} for anchor in anchors))
        hits.append(sum(positive in top.ids for positive, top in zip(positives, found, strict=True)))
    return hits


Comparison = tuple[Sequence[str], Sequence[str]]  # texts that are all right, and the texts to hold against them


def mean_similarity(comparisons: Sequence[Comparison], encoder: Encoder | None) -> list[float]:
    """For each, the mean over its other texts of their likeness to the nearest right one. No encoder: exact match."""
    pairs = [[[text.strip() for text in side] for side in comparison] for comparison in comparisons]
    if encoder is None:
        return [sum(text in right for text in others) / len(others) for right, others in pairs]
    texts = sorted({text for pair in pairs for side in pair for text in side})
    vectors, rows = encoder.encode(texts)[:, 0], {text: row for row, text in enumerate(texts)}
    sides = ([vectors[[rows[text] for text in side]] for side in pair] for pair in pairs)
    return [(others @ right.T).amax(1).mean().item() for right, others in sides]


def heat_map(similarity: np.ndarray, axes: Axes) -> None:
    layers = range(1, len(similarity) + 1)
    mesh = axes.pcolormesh(layers, layers, similarity, vmax=1, shading="nearest")
    axes.set(xlabel="layer", ylabel="layer", xticks=_ticks(layers), yticks=_ticks(layers), aspect="equal")
    axes.figure.colorbar(mesh, label="linear CKA")


def by_layer(series: Mapping[str, Sequence[float]], measure: str, chance: float | None, axes: Axes) -> None:
    layers, labels = range(1, max(map(len, series.values())) + 1), [_label(name, 40) for name in series]
    lines = [axes.plot(layers, values, marker="o", clip_on=False)[0] for values in series.values()]
    if chance is not None:
        lines.append(axes.axhline(chance, color=NEUTRAL, linestyle="--"))
        labels.append("chance")
    axes.set(xlabel="layer of the untrained encoder", ylabel=measure, xticks=_ticks(layers))
    axes.set_ylim(0, 1.1 * max(chance or 0.01, *map(max, series.values())))
    axes.legend(lines, labels, frameon=False)


def bars(series: Mapping[str, Mapping[str, Estimate]], measure: str, axes: Axes) -> None:
    """A group of bars for each inner key, with one bar of each series in it."""
    groups, height = list(next(iter(series.values()))), 0.75 / len(series)
    for number, (name, estimates) in enumerate(series.items()):
        means, errors = zip(*estimates.values(), strict=True)
        places = np.arange(len(groups)) + height * (number - (len(series) - 1) / 2)
        drawn = axes.barh(places, means, height, xerr=[error or 0 for error in errors], label=name, capsize=2)
        axes.bar_label(drawn, [f"{mean:.3f}" for mean in means], padding=3)
    axes.set_yticks(range(len(groups)), [_label(group, 26) for group in groups])
    axes.set_xlabel(f"{measure}, with one standard error")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    if len(series) > 1:
        axes.figure.legend(loc="outside lower center", ncols=len(series), frameon=False)


def spreads(weights: np.ndarray, layers: Sequence[int], axes: Axes) -> None:
    edges = np.linspace(0, 1, 51).tolist()
    for layer, values in zip(layers, weights.T, strict=True):
        axes.hist(values, edges, alpha=0.6, label=f"layer {layer}: mean {values.mean():.2f}, sd {values.std():.2f}")
    axes.axvline(1 / len(layers), color=NEUTRAL, linestyle="--", label="equal weights")
    axes.set(xlabel="weight", ylabel="docs", xlim=(0, 1))
    axes.legend(frameon=False)


def _label(text: str, width: int) -> str:
    return textwrap.fill(visible(text), width, max_lines=3, placeholder="...")


def _ticks(layers: range) -> range:
    return layers[:: -(-len(layers) // 16)]
