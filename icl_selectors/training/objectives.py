"""What each trained selector minimises.

TTF's heads learn the task itself. The first two sit on the mean over tokens, which is the vector that retrieval uses.
EPR, CEIL and UDR learn from an LM's ranking of each anchor's candidates.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from more_itertools import map_reduce
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, softplus

from icl_selectors.encoding.encoder import Encoder
from icl_selectors.encoding.models import TokenIds, batches_by_length, encoder_of
from icl_selectors.encoding.vectors import Vectors
from icl_selectors.examples import Example, fixed_labels
from icl_selectors.training.determinantal import log_determinants, similarity_log_determinants
from icl_selectors.training.loop import Objective

Head = Literal["classification", "multiple_choice", "seq2seq"]
EXTREMES = 5  # positives come from this many best candidates, and hard negatives from as many worst
LIST_SIZE = 8  # candidates of an anchor in one step of UDR
LIST_WEIGHT = 0.8  # of UDR's list loss; the rest goes to the in-batch loss


def head_for(pool: Sequence[Example]) -> Head:
    if fixed_labels(pool) is not None:
        return "classification"
    return "multiple_choice" if all(map(has_choices, pool)) else "seq2seq"


def has_choices(example: Example) -> bool:
    return example.choices is not None and example.output in example.choices


class _LinearHead(Objective):
    def __init__(self, encoder: Encoder, outputs: int, head_rate: float) -> None:
        super().__init__(encoder)
        self.head = self.trained["head"] = nn.Linear(self.model.config.hidden_size, outputs, device=self.device)
        self._head_rate = head_rate

    def parameter_groups(self) -> list[dict[str, Any]]:
        body = {"params": list(self.trained["body"].parameters())}
        return [body, {"params": list(self.head.parameters()), "lr": self._head_rate}]


class Classification(_LinearHead):
    def __init__(self, encoder: Encoder, examples: Sequence[Example], head_rate: float) -> None:
        classes = {output: number for number, output in enumerate(sorted({example.output for example in examples}))}
        super().__init__(encoder, len(classes), head_rate)
        self.size = len(examples)
        self._rows = self.source.tokenize([example.input for example in examples])
        self._labels = torch.tensor([classes[example.output] for example in examples], device=self.device)

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        for positions, vectors in self.passes([self._rows[item] for item in items]):
            yield cross_entropy(self.head(vectors), self._labels[items][positions], reduction="sum")


class MultipleChoice(_LinearHead):
    """Scores each pair of question and choice."""

    def __init__(self, encoder: Encoder, examples: Sequence[Example], head_rate: float) -> None:
        super().__init__(encoder, 1, head_rate)
        choices = [list(example.choices or ()) for example in examples]
        self.size = len(examples)
        self._rows = [
            self.source.tokenize([example.input] * len(offered), offered)
            for example, offered in zip(examples, choices, strict=True)
        ]
        self._gold = [offered.index(example.output) for example, offered in zip(examples, choices, strict=True)]

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        joined = [[token for row in self._rows[item] for token in row] for item in items]
        for positions in batches_by_length(joined, self.tokens_a_pass):
            docs = [items[position] for position in positions]
            scores = self.head(self.embed([row for doc in docs for row in self._rows[doc]])).float().squeeze(-1)
            by_doc = zip(scores.split([len(self._rows[doc]) for doc in docs]), docs, strict=True)
            yield -torch.stack([own.log_softmax(0)[self._gold[doc]] for own, doc in by_doc]).sum()


class Seq2Seq(Objective):
    def __init__(self, encoder: Encoder, examples: Sequence[Example]) -> None:
        super().__init__(encoder, seq2seq=True)
        self.size = len(examples)
        self._inputs = self.source.tokenize([example.input for example in examples])
        self._outputs = self.source.tokenize([example.output for example in examples])

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        mean_length = np.mean([len(self._outputs[item]) for item in items])  # so that every token weighs the same
        for positions in batches_by_length([self._inputs[i] + self._outputs[i] for i in items], self.tokens_a_pass):
            inputs = self.source.pad([self._inputs[items[position]] for position in positions], self.device)
            outputs = self.source.pad([self._outputs[items[position]] for position in positions], self.device)
            labels = outputs["input_ids"].masked_fill(outputs["attention_mask"] == 0, -100)
            loss = self.model(**inputs, labels=labels, use_cache=False).loss
            yield loss * outputs["attention_mask"].sum() / mean_length


def contrastive_loss(anchors: Tensor, candidates: Tensor, positives: Tensor, ignored: Tensor) -> Tensor:
    """EPR's: cross-entropy over inner products. `ignored` marks candidates that are no negatives for an anchor."""
    return cross_entropy((anchors @ candidates.T).float().masked_fill(ignored, -torch.inf), positives, reduction="none")


def ranking_loss(scores: Tensor) -> Tensor:
    """CEIL's: a margin loss on pairs of subsets, averaged within each difference of rank and then summed.

    Each row of `scores` is in the LM's order, best first. The range that scales them takes no gradient: if it did, the
    highest and lowest would stay at 1 and 0 whatever the weights, and a reversed order of three could not be corrected.
    """
    count = scores.shape[-1]
    spread = (scores.amax(-1, keepdim=True) - scores.amin(-1, keepdim=True)).detach().clamp(min=1e-6)
    better, worse = torch.triu_indices(count, count, offset=1, device=scores.device)
    apart = worse - better
    return (((scores[..., worse] - scores[..., better]) / spread + apart / count).relu() / (count - apart)).sum(-1)


def list_loss(scores: Tensor) -> Tensor:
    """UDR's: the mean logistic loss over all pairs, each weighted by the difference of its reciprocal ranks.

    Each row of `scores` is in the LM's order, best first.
    """
    better, worse = torch.triu_indices(scores.shape[-1], scores.shape[-1], offset=1, device=scores.device)
    return ((1 / (better + 1) - 1 / (worse + 1)) * softplus(scores[..., worse] - scores[..., better])).mean(-1)


class Contrastive(Objective):
    """EPR. `ranked[i]` holds the candidates of `anchors[i]`, best first. All are rows of `inputs`."""

    def __init__(self, encoder: Encoder, inputs: Sequence[str], anchors: list[int], ranked: list[list[int]]) -> None:
        super().__init__(encoder)
        self.size, self._anchors = len(anchors), anchors
        extremes = min(EXTREMES, len(ranked[0]) // 2)
        self._best, self._worst = [rows[:extremes] for rows in ranked], [rows[-extremes:] for rows in ranked]
        used = sorted({*anchors, *(row for rows in self._best + self._worst for row in rows)})
        self._tokens = dict(zip(used, self.source.tokenize([inputs[row] for row in used]), strict=True))

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        positives = [int(random.choice(self._best[item])) for item in items]
        negatives = [int(random.choice(self._worst[item])) for item in items]
        rows, candidates = self._embed_without_gradient(sorted({*positives, *negatives}))
        targets = torch.tensor([rows.index(positive) for positive in positives], device=self.device)
        # Another anchor's candidate is no negative if it is this anchor itself, or one of its own positives.
        friends = [{self._anchors[item], *self._best[item]} - {one} for item, one in zip(items, positives, strict=True)]
        ignored = torch.tensor([[row in own for row in rows] for own in friends], device=self.device)
        for positions, vectors in self.passes([self._tokens[self._anchors[item]] for item in items]):
            with torch.autocast(self.device.type, enabled=False):  # inner products are large, and their gaps small
                loss = contrastive_loss(vectors, candidates, targets[positions], ignored[positions]).sum()
            yield loss

    def _embed_without_gradient(self, rows: list[int]) -> tuple[list[int], Tensor]:
        training = self.trained.training
        self.trained.eval()
        with torch.no_grad():
            passes = list(self.passes([self._tokens[row] for row in rows]))
        self.trained.train(training)
        torch.clear_autocast_cache()  # or the anchors' pass would reuse weights that were cast without a gradient
        return [rows[place] for places, _ in passes for place in places], torch.cat([part for _, part in passes])


class SubsetRanking(Objective):
    """CEIL. `subsets[i]` is subsets x members for the i-th query, best first, as rows of the frozen `pool`."""

    def __init__(self, encoder: Encoder, queries: Sequence[str], pool: Vectors, subsets: Tensor, scale: float) -> None:
        super().__init__(encoder)
        self.size, self._scale = len(queries), scale
        self._tokens = self.source.tokenize(queries)
        rows, self._subsets = subsets.unique(return_inverse=True)
        self._pool = pool.take(rows)[:, 0]
        self._diversity = torch.stack([similarity_log_determinants(self._pool[own]) for own in self._subsets])

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        for positions, vectors in self.passes([self._tokens[item] for item in items]):
            own = [items[position] for position in positions]
            with torch.autocast(self.device.type, enabled=False):
                subsets = self._subsets[own].to(self.device)
                cosines = (normalize(vectors, dim=-1) @ self._pool.T).gather(1, subsets.flatten(1)).view(subsets.shape)
                loss = ranking_loss(log_determinants(cosines, self._diversity[own], self._scale)).sum()
            yield loss


@dataclass(frozen=True)
class Ranking:
    task: int
    anchor: int  # a row of that task's pool
    query: str
    candidates: Mapping[int, str]  # rows and their texts, best first


@dataclass(frozen=True)
class _Pass:
    model: Any
    places: list[int]  # among the batch's texts for that model
    rows: list[TokenIds]
    seed: int  # of its dropout


class ListWise(Objective):
    """UDR. `model` encodes candidates, and `query_model` anchors. Both get a gradient."""

    def __init__(self, encoder: Encoder, rankings: Sequence[Ranking]) -> None:
        super().__init__(encoder)
        self.size, self._rankings = len(rankings), rankings
        self.query_model = encoder.source.load().to(self.device)
        self.trained["query"] = encoder_of(self.query_model)

    def batches(self, items: list[int], size: int) -> list[list[int]]:
        """Each is of one task, since another task's rows would be negatives that teach nothing."""
        batches = []
        for own in map_reduce(items, lambda item: self._rankings[item].task).values():
            batches += super().batches(own, size)
        place = {item: number for number, item in enumerate(items)}
        return sorted(batches, key=lambda batch: place[batch[0]])

    def losses(self, items: list[int], random: np.random.Generator) -> Iterator[Tensor]:
        """A batch's texts seldom fit one pass, and its loss needs them all (Gao et al. 2021, gradient caching).

        So they are encoded with no gradient first. Then each pass runs again, with the same dropout, and takes its
        vectors' share of the gradient.
        """
        rankings = [self._rankings[item] for item in items]
        lists = [draw_list(list(one.candidates), random) for one in rankings]
        texts = {row: one.candidates[row] for one, own in zip(rankings, lists, strict=True) for row in own}
        sides = [(self.query_model, [one.query for one in rankings]), (self.model, list(texts.values()))]
        passes = [self._passes(model, own, random) for model, own in sides]
        with torch.no_grad():
            vectors = [self._encode(own) for own in passes]
        torch.clear_autocast_cache()  # or the second passes would reuse weights that were cast without a gradient
        queries, shots = (one.requires_grad_() for one in vectors)
        with torch.autocast(self.device.type, enabled=False):  # inner products are large, and their gaps small
            loss = batch_loss(queries, shots, rankings, lists, list(texts)).sum()
            gradients = torch.autograd.grad(loss, vectors, retain_graph=True) if torch.is_grad_enabled() else ()
        yield loss
        for own, gradient in zip(passes, gradients, strict=False):
            for one in own:
                share = (self._run(one) * gradient[one.places]).sum()
                yield share - share.detach()  # its gradient, and no value

    def _passes(self, model: Any, texts: list[str], random: np.random.Generator) -> list[_Pass]:
        rows = self.source.tokenize(texts)
        return [
            _Pass(model, places, [rows[place] for place in places], int(random.integers(2**62)))
            for places in batches_by_length(rows, self.tokens_a_pass)
        ]

    def _run(self, one: _Pass) -> Tensor:
        torch.manual_seed(one.seed)
        return self.embed(one.rows, one.model).float()

    def _encode(self, passes: list[_Pass]) -> Tensor:
        places = torch.tensor([place for one in passes for place in one.places], device=self.device)
        return torch.cat([self._run(one) for one in passes])[places.argsort()]


def draw_list(ranked: list[int], random: np.random.Generator) -> list[int]:
    """One of the best candidates, one of the worst and some between them, best first."""
    if len(ranked) <= LIST_SIZE:
        return ranked
    edge = min(EXTREMES, (len(ranked) - LIST_SIZE + 2) // 2)
    between = sorted(random.choice(range(edge, len(ranked) - edge), LIST_SIZE - 2, replace=False))
    return [ranked[place] for place in (random.integers(edge), *between, -1 - random.integers(edge))]


def batch_loss(
    queries: Tensor, shots: Tensor, rankings: Sequence[Ranking], lists: list[list[int]], rows: list[int]
) -> Tensor:
    """For each anchor. `shots` are the vectors of `rows`, which are all those in `lists`."""
    column = {row: place for place, row in enumerate(rows)}
    columns = torch.tensor([[column[row] for row in own] for own in lists], device=queries.device)
    ignored = torch.zeros(len(rankings), len(rows), dtype=torch.bool)
    for place, (one, own) in enumerate(zip(rankings, lists, strict=True)):
        # Another anchor's candidate is no negative if it is this anchor itself, or one of its own best.
        friends = {one.anchor, *list(one.candidates)[:EXTREMES]}.difference(own)
        ignored[place, [column[row] for row in friends if row in column]] = True
    in_batch = contrastive_loss(queries, shots, columns[:, 0], ignored.to(queries.device))
    return LIST_WEIGHT * list_loss((queries @ shots.T).gather(1, columns)) + (1 - LIST_WEIGHT) * in_batch
