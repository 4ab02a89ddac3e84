"""The model's answer and the right ones, from one of lm-eval's samples: in memory, or as a line of a samples file."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Answer:
    prompt: str
    choices: list[str]  # empty unless the doc is multiple choice
    text: str
    text_by_length: str  # the choice that acc_norm counts
    generated: bool


def read_answer(sample: Mapping[str, Any]) -> Answer:
    requests, responses = _requests(sample), sample["filtered_resps"]
    prompt = requests[0][0]
    if not isinstance(prompt, str):  # a chat for an API, which is JSON inside a tuple
        prompt = str(prompt[0]).replace("\\n", "\n")
    if choices := _choices(requests):
        likelihoods = [float(response[0]) for response in responses[: len(choices)]]
        per_character = [value / max(len(choice), 1) for value, choice in zip(likelihoods, choices, strict=True)]
        best, best_by_length = (choices[values.index(max(values))] for values in (likelihoods, per_character))
        return Answer(prompt, choices, best, best_by_length, generated=False)
    text = str(responses[0] if len(responses) == 1 else responses)
    return Answer(prompt, [], text, text, generated=len(requests[0]) > 1 and isinstance(requests[0][1], Mapping))


def read_golds(sample: Mapping[str, Any], answer: Answer) -> list[str]:
    """The right answers as a shot would show them. A file has a list as its `repr`, and a choice as its index."""
    target = str(sample["target"])
    if not (answer.choices or answer.generated):  # the one ending that was scored, if there is any
        return [str(ending).removeprefix(" ") for ending in _requests(sample)[0][1:2]] or [target]
    golds = [target]
    if re.match(r"""\[['"]""", target) or (answer.choices and re.match(r"\[\d", target)):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if isinstance(listed := ast.literal_eval(target), list) and repr(listed) == target:
                golds = list(map(str, listed))
    by_index = {str(index): choice for index, choice in enumerate(answer.choices)}
    return [by_index.get(gold, gold) for gold in golds]


def _requests(sample: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
    arguments = sample["arguments"]
    return [list(one.values()) for one in arguments.values()] if isinstance(arguments, Mapping) else arguments


def _choices(requests: Sequence[Sequence[Any]]) -> list[str]:
    # acc_mutual_info adds a second request for each choice, with no context.
    requests = [request for request in requests if request[0]]
    if len(requests) < 2 or not all(len(request) > 1 and isinstance(request[1], str) for request in requests):
        return []
    endings = [request[1].removeprefix(" ") for request in requests]
    if len(set(endings)) == 1:  # as on WinoGrande, where the contexts are what differs
        return [str(request[0]).rsplit("\n", 1)[-1] for request in requests]
    return endings
