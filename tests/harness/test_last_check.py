"""With the rule for copies broken, the last check still keeps a doc's answer out of its prompt."""

import datasets
import pytest

from icl_selectors import SelectorError
from icl_selectors.cli import main
from icl_selectors.core.copies import Copies
from icl_selectors.selection.last_check import LastCheck, Shown, Texts

ROWS = [("where is Lima", "Peru"), ("where is Oslo", "Norway"), ("where is Bern", "Switzerland")]


@pytest.fixture
def broken_rule(monkeypatch, empty_cache):
    monkeypatch.setattr(Copies, "twins", lambda _copies, _question: set())


def test_an_evaluation_stops(evaluate, task, broken_rule):
    with pytest.raises(SelectorError, match=r"mine: doc 1 would be shown its own question.*'Q: where is Oslo"):
        evaluate(task(ROWS, [("who is Ann", "a"), ("Where is  OSLO", "b")], num_fewshot=1), "bm25")


def test_an_export_stops(tmp_path, capsys, broken_rule):
    (file := tmp_path / "rows.csv").write_text("q,a\n" + "\n".join(map(",".join, ROWS)))
    files = ["--train", str(file), "--test", str(file), "--export", str(tmp_path / "shots.jsonl")]
    assert main(["pick", *files, "--input", "q", "--output", "a", "--sampler", "bm25"]) == 1
    assert "doc 0 would be shown its own question" in capsys.readouterr().err
    assert not (tmp_path / "shots.jsonl").exists()


def test_kept_twins_are_counted(evaluate, task, warnings_logged):
    docs = [("who is Ann", "a"), ("where is Oslo", "b"), ("Where is Lima?", "c")]
    evaluate(task([*ROWS, ("what is jazz", "music")], docs, num_fewshot=1), "bm25", "twins=keep")
    assert warnings_logged == ["mine: twins=keep shows 2 docs a copy of their own question. The first is doc 1."]


def stops(shot, template="Question: {q} ({topic})\nAnswer:"):
    rows = [{"q": f"Where would you keep a {thing}?", "topic": "home", "answer": "A"} for thing in ("fork", "sock")]
    docs = Texts(2, lambda position: Shown(template.format(**rows[position]), row=rows[position]))
    try:
        LastCheck("mine", docs, Texts(1, lambda _position: shot)).check(0, [0])
    except SelectorError:
        return True
    return False


def test_a_docs_values_are_known_under_another_template():
    row = {"meta": {"about": ["home"]}, "asked": "Where would you keep a fork?"}
    assert stops(Shown("HOME: where would you keep a fork? ->", row=row))
    assert not stops(Shown("home: something else", row=row))
    longer = row | {"asked": "Where would you keep a fork? And a spoon?"}
    assert not stops(Shown(f"home: {longer['asked']}", row=longer))


def test_values_that_are_only_a_part_of_the_doc_prove_nothing():
    row = {"topic": "home", "q": "Where would you keep a fork?"}
    assert not stops(Shown("home: Where would you keep a fork?", row=row), "{q} ({topic}) A {q[23]}{q[24]}?")


@pytest.mark.parametrize("place", ["description", "gen_prefix"])
def test_another_question_on_the_passage_is_no_copy_where_it_stands_outside_the_text(evaluate, task, place):
    docs = [{"passage": f"This is the passage {n % 4}.", "sum": f"{n} and {n}", "label": str(2 * n)} for n in range(20)]
    splits = datasets.DatasetDict(test=datasets.Dataset.from_list(docs))
    own = task(train=None, custom_dataset=lambda **_: splits, doc_to_text="{{passage}}", **{place: "Add {{sum}}:"})
    assert evaluate(own, "bm25")["fewshot_sampler"]["mine"]["mean_shots"] == 3
