"""Reads which choice a model's written reply names. It never sees which one is right."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from icl_selectors.settings.models import without_thinking

_BOXED = re.compile(r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}|<answer>(.*?)</answer>", re.DOTALL)
_MARKUP = re.compile(r"\\(?:text|math)\w*|\\[()\[\] ]|[*`${}\"“”]|(?<!\w)[_'‘]+|[_'’]+(?!\w)")

# What comes before a choice, or after it, in a sentence that states the answer.
_STATED_BEFORE = re.compile(
    r"(?:\b(?:answer|(?:correct|right|best|my) (?:choice|option|one|letter|label))\b"
    r"(?:[^.\n]{0,200}?(?:\bis|\bbe|:))?|\bI(?: would|'d| will|'ll)? (?:choose|pick|select|say|go with))"
    r"[\s:=\-–—>(\[]*(?:(?:most |likely|probably|clearly|therefore|option|choice|letter|the|an?)\b[\s:(]*)*\Z",
    re.IGNORECASE,
)
_STATED_AFTER = re.compile(r"[).\]]* (?:is|would be|seems) (?:the )?(?:correct|right|best|answer|most)\b")
_DENIED_BEFORE = re.compile(r"(?i)(?:\bnot|n't|\bnor|\bneither|\brather than) (?:be |an? |the |option )*\(?\Z")
_DENIED_AFTER = re.compile(r"[).\]]* (?:is|are) (?:not|wrong|incorrect)\b|[).\]]* isn't")
_SAID_OF = re.compile(r"(?:\b(?:is|was|are|be|seems|has|but)|'s|:) (?:an? |very |\w+ly )*\Z")
_CLAUSE_ENDS = re.compile(r"[.,;:!)\n]|\Z")
_BETWEEN_LISTED = re.compile(r"[\s,;/|.()\-]*(?:\b(?:or|and)\b[\s(]*)?")
# The article and the pronoun, where a word follows that could not follow a choice's letter.
_NO_LETTER = r"(?![AI] (?!(?:is|was|because|since|as|and|or|seems|would be)\b)\w)"


class _Mention(NamedTuple):
    start: int
    end: int
    choice: int


def read_choice(reply: str, names: Sequence[str], words: Sequence[str] = ()) -> int | None:
    """The place of the choice that the reply gives as its answer, or None if it gives none, or several.

    `names` are what the model was asked to write: letters, or class labels. `words` are what the letters stand for.
    """
    text = without_thinking(reply)
    boxed = [latex or tagged for latex, tagged in _BOXED.findall(text)]
    if boxed and (choice := read_choice(boxed[-1], names, words)) is not None:
        return choice
    text = _plain(text)
    mentions = _mentions(text, names, words)
    alone = sorted(set(mentions).difference(_in_lists(text, mentions)))
    stated = [one for one in alone if _is_stated(text, one)]
    leading = [one for one in alone[:1] if not re.search(r"\w", text[: one.start])]
    # A model with no chat template answers on the first line, and may go on to make up questions of its own.
    first_line = [one for one in leading if re.match(r"[^\w\n]*(\n|\Z)", text[one.end :])]
    if first_line and not re.search(r"(?i)\b(final answer|wait|actually)\b", text):
        return first_line[0].choice
    if decisive := stated[-1:] or leading:
        return decisive[0].choice
    if not words:  # a label such as "good" is also an ordinary word
        alone = [one for one in alone if _SAID_OF.search(text, 0, one.start) or _CLAUSE_ENDS.match(text, one.end)]
    sentences = [found.span() for found in re.finditer(r".+?(?:[.!?](?=\s)|$)", text, re.MULTILINE)]
    for start, end in [(0, len(text)), *sentences[-1:], *sentences[:1]]:
        if len(named := {one.choice for one in alone if one.start < end and one.end > start}) == 1:
            return named.pop()
    return None


def _plain(text: str) -> str:
    """Without Markdown, LaTeX and quotation marks."""
    return re.sub(r"[^\S\n]+", " ", _MARKUP.sub("", unicodedata.normalize("NFKC", text)).replace("’", "'")).strip()


def _patterns(names: Sequence[str], words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """For each choice, the ways to write it. Longer words come first, so that "very good" is not read as "good"."""
    marks = [_plain(name).strip(" ().") for name in names]
    letters = {choice: mark for choice, mark in enumerate(marks) if len(mark) == 1 and mark.lower() != mark.upper()}
    phrases = [(choice, _plain(own).rstrip(" .")) for choice, own in enumerate(words)]
    phrases += [(choice, mark) for choice, mark in enumerate(marks) if choice not in letters]
    for choice, phrase in sorted(phrases, key=lambda pair: -len(pair[1])):
        if phrase and phrase not in letters.values():
            # "no" before a word, as in "no doubt", is not the label.
            yield choice, f"(?i:{re.escape(phrase)})" + (r"(?! (?!because)\w)" if phrase.lower() == "no" else "")
    for choice, letter in letters.items():
        big, small = letter.upper(), letter.lower()
        yield choice, rf"(?:(?<=[a-z] )(?!I )|{_NO_LETTER}){big}(?!\.\w)"
        yield choice, rf"{small}(?=\))|(?:^|(?<=: )|(?<=is )|(?<=ption )){small}(?=\.|$)"


def _mentions(text: str, names: Sequence[str], words: Sequence[str]) -> list[_Mention]:
    """In order, without those that the reply rules out. A letter and its own words after it are one."""
    found, rest = [], text
    for choice, pattern in _patterns(names, words):
        whole = rf"(?<![a-zA-Z\d'°-])(?<!\d[.,/])(?:{pattern})(?![a-zA-Z\d]|['-][a-zA-Z]|[.,]\d)"
        first = words.index(words[choice]) if words and words[choice] else choice  # two choices may have one text
        for match in re.finditer(whole, rest, re.MULTILINE):
            found.append(_Mention(*match.span(), first))
            rest = rest[: match.start()] + "\0" * len(match[0]) + rest[match.end() :]
    joined: list[_Mention] = []
    for one in sorted(found):
        if joined and joined[-1].choice == one.choice and re.fullmatch(r"[^\w\n]*", text[joined[-1].end : one.start]):
            joined[-1] = joined[-1]._replace(end=one.end)
        else:
            joined.append(one)
    return [one for one in joined if not _is_denied(text, one)]


def _is_denied(text: str, one: _Mention) -> bool:
    return bool(_DENIED_BEFORE.search(text, max(0, one.start - 30), one.start) or _DENIED_AFTER.match(text, one.end))


def _is_stated(text: str, one: _Mention) -> bool:
    return bool(_STATED_BEFORE.search(text, max(0, one.start - 250), one.start) or _STATED_AFTER.match(text, one.end))


def _in_lists(text: str, mentions: Sequence[_Mention]) -> Iterator[_Mention]:
    """Those right beside another choice: in "A or B", in a copy of the prompt's list, or a letter with B's words."""
    for one, other in pairwise(mentions):
        gap = text[one.end : other.start]
        begins_anew = "\n\n" in gap or (gap == ". " and not _CLAUSE_ENDS.match(text, other.end))
        if one.choice != other.choice and _BETWEEN_LISTED.fullmatch(gap) and not begins_anew:
            yield from (one, other)
