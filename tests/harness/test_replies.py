"""Which choice a written reply is read as."""

import pytest

from icl_selectors.harness.replies import read_choice

WORDS = ["a bank", "vitamin C", "the sea", "12"]
LABELS = ["very negative", "negative", "neutral", "positive", "No"]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        *[
            (reply, "B")
            for reply in ("B", " b", "(B)", "**B**", "B.", "b)", "Ｂ", "Option B", "B. vitamin C", "答案是B。")
        ],
        *[(reply, "B") for reply in ("Vitamin C", "Oranges hold vitamin C.", "So it must be B.", "Answer: b")],
        ("A", "A"),
        ("A is correct, since B is a nutrient.", "A"),
        ("The answer is A because money is kept there.", "A"),
        ("A sailor works there, so the answer is C.", "C"),
        ("A sailor would not know.", None),
        ("A bank.", "A"),
        ("B. the sea", None),
        ("The answer is B. The sea holds none.", "B"),
        ("It is not A. It is D.", "D"),
        ("A is wrong and B is incorrect, which leaves (C).", "C"),
        ("The correct answer is:\n\n**C. the sea**\n\nOption A holds money, and B is a nutrient.", "C"),
        (r"3 * 4 = 12, so $\boxed{\text{D}}$", "D"),
        (r"Not A. \boxed{12}", "D"),
        ("It makes 120, or 12.5.", None),
        ("<think>The answer is A. No, wait.</think>\n\nC", "C"),
        ("The answer is A. No, wait.\n</think>\nAnswer: **(D)**", "D"),
        ("<think>The answer is A, unless", None),
        ("The answer is A. Wait, that is wrong. The answer is C.", "C"),
        ("A. a bank\nB. vitamin C\nC. the sea\nD. 12", None),
        ("A. a bank\nB. vitamin C\nC. the sea\nD. 12\nAnswer: C", "C"),
        ("- A: money is kept there.\n- B: a nutrient.\n- C: has water.\n\nSo I would choose C.", "C"),
        (" B\n\nQuestion: What is wet?\nA. fire\nB. sand\nC. rain\nAnswer: C", "B"),
        *[(reply, None) for reply in ("", "E", "I do not know.", "The answer is A or B.", "A, B, C, D")],
    ],
)
def test_a_letter(reply, letter):
    assert read_choice(reply, "ABCD", WORDS) == (letter and "ABCD".index(letter))


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Positive", "positive"),
        ('The review is "very negative".', "very negative"),
        ("It is not positive, but neutral.", "neutral"),
        ("It has negative and positive parts. Overall it is **neutral**.", "neutral"),
        ("No, they differ.", "No"),
        ("It gives too little to feel positive about.", None),
        ("There is no way to tell.", None),
        ("negative, neutral, positive", None),
        ("It is non-negative.", None),
    ],
)
def test_a_label(reply, label):
    assert read_choice(reply, LABELS) == (label and LABELS.index(label))


def test_the_pronoun_is_not_the_ninth_letter():
    assert read_choice("Well, I think so, and I am sure of J.", "ABCDEFGHIJ") == 9
    assert read_choice("The answer is I.", "ABCDEFGHIJ") == 8


def test_two_choices_with_one_text_are_one_answer():
    assert read_choice("B. wet", "ABC", ["wet", "wet", "dry"]) == 0
