"""TTF's three objectives. The first two sit on the mean over tokens, which is the vector that retrieval uses."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from icl_selectors.encoding.encoder import Encoder
from icl_selectors.encoding.models import batches_by_length
from icl_selectors.examples import Example, fixed_labels
from icl_selectors.training.loop import Objective

Head = Literal["classification", "multiple_choice", "seq2seq"]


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
