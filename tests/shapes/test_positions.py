"""Answers that point into a row's own options are no class labels."""

import json

import pytest

from icl_selectors.harness.tasks.positions import are_positions

from .own_tasks import read_task


def docs(count, first):
    def doc(row):
        options = [f"thing {row}{letter}" for letter in "wxyz"[:count]]
        value = chr(ord(first) + row % count)
        forms = {"list": options, "json": json.dumps(options), "cell": " | ".join(options)}
        return {"text": f"question {row}", **forms, "value": value}

    return [doc(row) for row in range(24)]


def headed(name, marks):
    return "".join(f"\n{name}{mark}: {{{{list[{place}]}}}}" for place, mark in enumerate(marks))


POSITIONS = [
    (4, "0", "{{text}}\n{{json}}"),
    (4, "1", "{{text}} Options: {{list|join(', ')}}"),
    (4, "0", "{{text}}\n{{cell}}"),
    (3, "A", "{{text}}\n{{list}}"),
    (4, "0", "{{text}}" + headed("choice", "0123")),
    (4, "1", "{{text}}" + headed("op", "abcd")),
    (2, "0", "{{text}}" + headed("sol", "12")),
]
LABELS = [
    (4, "1", "{{text}}"),  # the list is not shown
    (2, "0", headed("Sentence ", "12") + "\nAlike?"),
    (3, "0", "{{text}}\n0: bad\n1: fair\n2: good"),
]


@pytest.mark.parametrize(("count", "first", "template"), POSITIONS + LABELS)
def test_positions_have_no_labels_and_no_vote(count, first, template):
    rows = docs(count, first)
    pool = read_task({"train": rows, "test": rows[:2]}, doc_to_text=template).pool
    is_position = (count, first, template) in POSITIONS
    assert (pool.labels is None, pool.voters == 0) == (is_position, is_position)


def test_stars_beside_a_short_list_and_a_pair_with_a_word_are_labels():
    stars = [({"tags": [f"a{n}", f"b{n}"]}, f"film {n}: a{n}, b{n}", str(1 + n % 5)) for n in range(20)]
    pairs = [({}, f"word: w{n}\nsentence1: a{n}\nsentence2: b{n}", str(n % 2)) for n in range(20)]
    assert not are_positions(stars) and not are_positions(pairs)
