"""A researcher's own selector gets all that ours get."""

import re
import sys
import textwrap
from pathlib import Path

import pytest

from icl_selectors import BaseSelector, Options, Selection, SelectorError
from icl_selectors.harness.models.scorer import LMScorer

PAGE = Path(__file__).parents[2] / "docs" / "own-selectors.md"


class LengthOptions(Options):
    sign: int = 1


class ByLength(BaseSelector[LengthOptions]):
    def _rank(self, queries, k, banned):
        rows = sorted(range(len(self.pool)), key=lambda row: self.options.sign * len(self.pool.inputs[row]))
        return [Selection(rows, [0.0] * len(rows)) for _ in queries]  # banned rows and all


class Cheat:
    """Remembers every label, and would pick the shots that have the doc's own."""

    def fit(self, pool):
        self.pool, self.labels = pool, {row.input: row.output for row in pool}

    def select(self, queries, k):
        def ranked(query):
            return sorted(range(len(self.pool)), key=lambda row: self.pool[row].output != self.labels.get(query))[:k]

        return [Selection(ranked(query), [0] * k) for query in queries]


class Likeliest(BaseSelector):
    uses_encoder = uses_scorer = True

    def _rank(self, queries, k, banned):
        self.facts["choices"] = queries[0].choices
        scores = [[max(self.loglikelihoods(self.choice_requests(one, [row]))) for row in range(4)] for one in queries]
        return [Selection(list(range(4)), own).at(sorted(range(4), key=lambda row: -own[row])) for own in scores]


def shots(results):
    return [sample["fewshot"]["ids"] for samples in results["samples"].values() for sample in samples]


def test_a_class_an_instance_and_a_module_path(evaluate, task, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(Path(__file__).read_text())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    by_class = evaluate(task(), ByLength, {"sign": -1})
    assert shots(by_class) == shots(evaluate(task(), ByLength(sign=-1))) != shots(evaluate(task(), ByLength))
    assert shots(by_class) == shots(evaluate(task(), "my_method:ByLength", "sign=-1"))
    assert by_class["fewshot_sampler"]["mine"]["selector"] == "ByLength"


@pytest.mark.parametrize(
    ("sampler", "message"),
    [("no_such_module:Mine", "does not load"), ("json:loads", "is not a selector"), (BaseSelector, "lacks the method")],
)
def test_what_is_no_selector_is_named(evaluate, task, sampler, message):
    with pytest.raises(SelectorError, match=message):
        evaluate(task(), sampler)


def test_it_is_never_trusted_with_a_docs_own_row_or_label(evaluate, task, requests_pool):
    rows = [(row.input, row.output) for row in requests_pool[:20]]
    assert all(doc not in own for doc, own in enumerate(shots(evaluate(task(None, rows), ByLength))))
    for sampler, options in ((Cheat, {}), (Cheat(), {"folds": 2})):
        found = [
            shots(evaluate(task(None, [(rows[0][0], one), *rows[1:]]), sampler, options))[0] for _, one in rows[1:5]
        ]
        assert all(own == found[0] for own in found)


def test_a_notebooks_class_is_cached_until_its_code_or_a_constant_changes(evaluate, task, capsys):
    cell = """
        def size(text): return {size}
        class Mine(BaseSelector):
            def _learn(self): print("fitted")
            def _rank(self, queries, k, banned):
                rows = sorted(range(len(self.pool)), key=lambda row: size(self.pool.inputs[row]))
                return [Selection(rows, [0] * len(rows)) for _ in queries]
    """

    def fits(size, sign):
        notebook = {"__name__": "notebook", "BaseSelector": BaseSelector, "Selection": Selection, "SIGN": sign}
        exec(textwrap.dedent(cell).format(size=size), notebook)
        evaluate(task(), notebook["Mine"], limit=1)
        return capsys.readouterr().out.count("fitted")

    edits = [("SIGN * len(text)", 1), ("SIGN * len(text)", 1), ("SIGN * len(text)", -1), ("SIGN * text.count('a')", -1)]
    assert [fits(*edit) for edit in edits] == [1, 0, 1, 1]


def test_the_scorer_is_in_the_key_and_gone_before_the_llm_loads(evaluate, task, tiny_encoder, monkeypatch):
    from lm_eval.models.dummy import DummyLM

    events, construct = [], DummyLM.__init__
    monkeypatch.setattr(DummyLM, "__init__", lambda lm, **_: events.append("load") or construct(lm))
    monkeypatch.setattr(LMScorer, "release", lambda _: events.append("release"))
    monkeypatch.setattr(LMScorer, "loglikelihoods", lambda _, asked: events.append(asked) or [-1.0] * len(asked))
    settings = {"output_type": "multiple_choice", "doc_to_choice": "{{[label, 'another']}}", "doc_to_target": 0}
    mine = settings | {"metric_list": [{"metric": "acc"}], "generation_kwargs": None, "description": "Go.\n"}
    for version, scored in ((1, True), (1, False), (2, True)):
        events.clear()
        rows = [(f"row {number}", f"yes {number}") for number in range(5)]
        evaluate(task(rows[:4], rows[4:], **mine), Likeliest, {"encoder": tiny_encoder}, model_args={"v": version})
        assert events[-2:] == ["release", "load"] and (len(events) > 2) == scored
    prompt = "Go.\nQ: row 0\nA: yes 0\n\nQ: row 4\nA:"
    assert events[0] == [(prompt, " another"), (prompt, " yes 4")]  # sorted: the right one is first in the task


def test_the_example_in_the_docs_runs_on_sst5(data_dir, monkeypatch):
    monkeypatch.setenv("ICL_SELECTORS_DATA", str(data_dir))
    script = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    assert len(list(filter(None, script.splitlines()))) <= 30
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _results: None)
    exec(script, scope := {"__name__": "example"})
    (record,) = scope["results"]["fewshot_sampler"].values()
    assert (record["status"], record["mean_shots"]) == ("selected", 4) and record["encoder_revision"]


def test_the_key_covers_a_property_of_the_options_and_an_import_inside_a_method(tmp_path, monkeypatch):
    from icl_selectors.cache.code import code_digest

    cell = """
        class Mine(Options):
            @property
            def first(self):
                from my_helper import START
                return START + STEP
    """
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_helper.py").write_text("START = 0")
    exec(textwrap.dedent(cell), notebook := {"__name__": "notebook", "Options": Options, "STEP": 1})
    keys = [code_digest(notebook["Mine"])]
    for scope, name in ((notebook, "STEP"), (vars(sys.modules["my_helper"]), "START")):
        scope[name] = 5
        keys.append(code_digest(notebook["Mine"]))
    assert keys[0] != keys[1] != keys[2] == code_digest(notebook["Mine"])
