"""`ask=text`: a multiple-choice task is put to the model as a question, and its written reply is read back to a choice.

Only the showing and the scoring of the task change. Selectors and guards see it as ever, and give the same shots.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from icl_selectors import cache
from icl_selectors.copies.questions import cut_choices
from icl_selectors.errors import SelectorError, log
from icl_selectors.examples import input_key
from icl_selectors.harness.models.backends import ALL_NAMES, answer_room
from icl_selectors.harness.models.token_counts import TokenCounter
from icl_selectors.harness.patching import compat
from icl_selectors.harness.protocols import LM, Doc, Task
from icl_selectors.harness.replies import read_choice
from icl_selectors.harness.tasks.templates import answers, offers_choices, probes
from icl_selectors.settings.models import without_thinking

INVALID = "[invalid]"  # what lm-eval's own filters give when they find no answer
END = "<|endoftext|>"  # a stop that cuts no reply short, since `transformers serve` refuses to have none
USUAL_ROOM, THINKING_ROOM = 256, 4096  # tokens for a reply: lm-eval's default, and ours in a chat
FEWEST_TO_JUDGE = 20  # docs whose right letters show that the letter is always the same
_REWRITTEN = ("fewshot_context", "construct_requests", "process_results")
_CUE = re.compile(r"\n[^\n]{1,20}[:：]\s*\Z")  # a last line such as "Answer:"
_COMES_LAST = re.compile(r"(?i)\b(all|none|both|neither) of (the above|these)")


@dataclass(frozen=True)
class Offer:
    """A doc's choices as the model sees them. `names` and `words` are in the task's own order."""

    names: Sequence[str]  # what the model is to write for each: a letter, or a class label
    words: Sequence[str] = ()  # what the letters stand for
    lines: Sequence[str] = ()  # the list to add to the question, if that has none


def offer_of(question: str, choices: Sequence[str], *, are_labels: bool) -> Offer:
    marks = [choice.strip(" ().") for choice in choices]
    are_marks = all(len(mark) == 1 for mark in marks)
    listed = cut_choices(question, (), choices, marks if are_marks else ())[1]
    if are_marks and (set(marks) <= set(listed) or "".join(marks).upper() == ascii_uppercase[: len(marks)]):
        return Offer(marks, [listed.get(mark, "") for mark in marks])
    if len(headed := cut_choices("\n".join(choices), (), ())[1]) == len(choices):  # each begins with its letter
        return Offer(list(headed), list(headed.values()), () if listed else choices)
    letter_of = {input_key(words).rstrip("."): letter for letter, words in listed.items()}
    if all(letters := [letter_of.get(input_key(choice).rstrip("."), "") for choice in choices]):
        return Offer(letters, choices)
    if are_labels:
        return Offer([choice.strip() for choice in choices])
    # The order follows from the texts alone, since many datasets keep the right choice in one place.
    keys = [(bool(_COMES_LAST.search(one)), cache.digest(question, sorted(choices), one)) for one in choices]
    order = sorted(range(len(choices)), key=keys.__getitem__)
    heads = ascii_uppercase if len(choices) <= len(ascii_uppercase) else range(1, len(choices) + 1)
    names = [str(heads[order.index(place)]) for place in range(len(choices))]
    return Offer(names, choices, [f"{names[place]}. {choices[place].strip()}" for place in order])


def written_question(question: str, offer: Offer, *, instructs: bool) -> str:
    cue = _CUE.search(question)
    names = sorted(offer.names, key=lambda name: (len(name), name)) if offer.words else offer.names
    separator = "; " if any("," in name for name in names) else ", "
    instruction = [f"Answer with one of: {separator.join(names)}."] if instructs else []
    body, ending = (question[: cue.start()], cue[0]) if cue else (question, "Answer:")
    body = body.strip() or "Which of these makes the most sense?"
    return "\n".join([body, *offer.lines, *instruction, ending.strip()])


class TextAsking:
    """Rewrites a task in place, or refuses one that cannot be asked in text."""

    def __init__(self, task: Task) -> None:
        if problem := _why_not(task):
            raise _refusal(task, problem)
        self._task, self._build_turn, self._score = task, task.build_qa_turn, task.process_results
        self._settings: dict[str, Any] = {}  # of the generation, beneath the user's own
        self._cut_off: set[str] = set()  # the replies that a server says ran out of tokens
        if task.multiple_input:
            _join_contexts(task)
        docs = probes(task.task_docs)
        offered = {tuple(task.doc_to_choice(doc)) for doc in docs}
        is_constant = len(docs) > 1 or isinstance(task.config.doc_to_choice, list | dict)
        self._are_labels = is_constant and len(set(map(frozenset, offered))) == 1
        self._sorts_labels = len(offered) > 1  # since their order may follow the answer
        self._refuse_one_letter(docs)
        metrics = compat.metric_functions(task) or {}
        kept = {"acc" if "acc" in metrics else "acc_norm", "f1", "mcc"}  # the others need probabilities
        task.config.output_type = "generate_until"  # for --gen_kwargs and the results. OUTPUT_TYPE stays.
        task.config.generation_kwargs = {"do_sample": False, "temperature": 0.0}
        vars(task).update(
            text_asking=self,
            _metric_fn_list={name: function for name, function in metrics.items() if name in kept},
            build_qa_turn=self._turn,
            construct_requests=self._request,
            apply_filters=self._read_replies,
            process_results=self._results,
        )

    @contextmanager
    def showing(self, lm: LM, limit: int | None, in_chat: bool) -> Iterator[None]:
        """Inside this block, the task is asked of this model, which takes `limit` tokens."""
        task, self._cut_off = self._task, set()
        # With no chat template, a model does not end its turn, and goes on to make up the next question.
        cue = written_question(task.doc_to_text(task.task_docs[0]), Offer(()), instructs=False).rpartition("\n")[2]
        self._settings = {"until": [END if in_chat else f"\n{cue}"]}
        is_set = task.config.generation_kwargs.keys() & ALL_NAMES or compat.default_answer_tokens(lm) != USUAL_ROOM
        if in_chat and not is_set:
            self._settings["max_gen_toks"] = min(THINKING_ROOM, limit // 2) if limit else THINKING_ROOM
        with compat.noting_cut_replies(lm, self._cut_off):
            yield

    def record(self, lm: LM, samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Adds each doc's choices to its sample, and gives the record's count of the replies that name none."""
        for sample in samples:
            sample["choices"] = self._task.doc_to_choice(sample["doc"])
        unread = [sample["resps"][0][0] or "" for sample in samples if sample["filtered_resps"] == [INVALID]]
        room, counter = answer_room(lm, self._settings | self._task.config.generation_kwargs), TokenCounter(lm)

        def ran_out(reply: str) -> bool:
            # Decoding and counting again may lose a few tokens.
            is_long = len(reply.encode()) >= room.tokens and counter.count(reply) >= 0.95 * room.tokens
            only_thinks = bool(reply.strip()) and not without_thinking(reply).strip()
            return reply in self._cut_off or is_long or only_thinks

        invalid = [reply for reply in unread if not ran_out(reply)]
        if unread:
            log.warning(
                f"{self._task.config.task}: {len(unread):,} of {len(samples):,} replies name no choice, and count as "
                f"wrong. {len(unread) - len(invalid):,} of them ran out of tokens (--gen_kwargs {room})."
            )
        return {
            "invalid_answers": len(invalid),
            "unfinished_answers": len(unread) - len(invalid),
            "invalid_examples": [reply[:200] for reply in list(dict.fromkeys(invalid))[:3]],
        }

    def _offer(self, doc: Doc) -> tuple[list[str], Offer]:
        choices = self._task.doc_to_choice(doc)
        return choices, offer_of(self._task.doc_to_text(doc), choices, are_labels=self._are_labels)

    def _refuse_one_letter(self, docs: Sequence[Doc]) -> None:
        """The letters of a task's own list cannot be drawn anew."""
        offers = zip(map(self._offer, docs), (answers(self._task, doc)[0] for doc in docs), strict=True)
        right = [offer.names[own.index(one)] for (own, offer), one in offers if offer.words and one in own]
        if len(right) >= FEWEST_TO_JUDGE and len(set(right)) == 1:
            raise _refusal(self._task, f"its own list always has the right choice under {right[0]}")

    def _turn(self, *, q: str, c: Sequence[str] | None = None, **parts: Any) -> list[Any]:
        """A shot has the answer `a`, and the doc has none. Class labels are listed only for the doc."""
        if not c:
            return self._build_turn(q=q, **parts)
        offer = offer_of(q, c, are_labels=self._are_labels)
        if "a" in parts:
            answer = parts["a"][0] if isinstance(parts["a"], list) else parts["a"]
            place = list(c).index(answer) if answer in c else answer
            parts["a"] = offer.names[place] if isinstance(place, int) else answer
        if self._sorts_labels and not offer.words:
            offer = Offer(sorted(offer.names))
        question = written_question(q, offer, instructs=bool(offer.words) or "a" not in parts)
        return self._build_turn(q=question, **parts | {"tgt_delim": parts.get("tgt_delim") or " "})

    def _request(self, doc: Doc, ctx: Any, metadata: Any, **_prompting: Any) -> Any:
        settings = copy.deepcopy(self._settings | self._task.config.generation_kwargs)
        return compat.generation_request(doc, ctx, settings, metadata)

    def _read_replies(self) -> None:
        for request in self._task.instances:
            choices, offer = self._offer(request.doc)
            place = read_choice(request.resps[0] or "", offer.names, offer.words)
            request.filtered_resps["none"] = INVALID if place is None else choices[place]

    def _results(self, doc: Doc, replies: list[str]) -> dict[str, Any]:
        """lm-eval's own metrics, as if the model were sure of its choice. A reply that names none takes a wrong one."""
        choices = self._task.doc_to_choice(doc)

        def if_sure_of(choice: int) -> dict[str, Any]:
            return self._score(doc, [(-1.0 if place == choice else -1e12, False) for place in range(len(choices))])

        def accuracy(results: dict[str, Any]) -> float:
            return results.get("acc", results.get("acc_norm", 0))

        if named := [place for place, choice in enumerate(choices) if choice == replies[0]]:
            return max(map(if_sure_of, named), key=accuracy)  # two choices may have one text
        return min(map(if_sure_of, range(len(choices))), key=accuracy)


def _why_not(task: Task) -> str | None:
    kind, stock = type(task), compat.task_class()
    own_code = [name for name in _REWRITTEN if getattr(kind, name, None) is not getattr(stock, name)]
    if own_code or task.config.process_results or task.config.filter_list or getattr(task, "MULTIMODAL", False):
        return "it writes its prompts or scores its answers in its own way"
    if not {"acc", "acc_norm"} & set(compat.metric_functions(task) or ()):
        return "it has no accuracy among its metrics"
    return None if offers_choices(task, task.task_docs) else "its choices are only the right answers"


def _refusal(task: Task, problem: str) -> SelectorError:
    return SelectorError(
        f"{task.config.task} cannot be asked in text, because {problem}. It needs ask=likelihood and a back end that "
        "gives log-likelihoods, or a form of the task that generates."
    )


def _join_contexts(task: Task) -> None:
    """Where the choices are beginnings that share an ending, as in WinoGrande, each whole text becomes a choice."""
    kind, config = type(task), task.config
    right, ending, beginnings = config.doc_to_text, config.doc_to_target, config.doc_to_choice

    def whole_texts(doc: Doc) -> list[str]:
        shared = f"{config.target_delimiter}{kind.doc_to_target(task, doc, ending)}"
        return [beginning + shared for beginning in kind.doc_to_choice(task, doc, beginnings)]

    task.multiple_input, task.fewshot_cfg = 0, copy.copy(task.fewshot_cfg)  # which copies of the task share
    for templates in (config, task.fewshot_cfg):
        templates.doc_to_text, templates.doc_to_choice = "", whole_texts
        templates.doc_to_target = right
