"""The icl_* tasks: their prompts on real rows, and their metrics on known values."""

import gzip
import json
import math
import zipfile

import datasets
import pytest
from lm_eval.models.dummy import DummyLM

from icl_selectors import SelectorError


def cmsqa_answer(row):
    return row["choices"]["text"][row["choices"]["label"].index(row["answerKey"])]


SHOWN = {  # a row's question and its answer, as a shot shows them
    "sst5": lambda row: (f"{row['text']} It is", " " + ["terrible", "bad", "OK", "good", "great"][row["label"]]),
    "mrpc": lambda row: (f'{row["sentence1"]} Can we say "{row["sentence2"]}"?', [" No", " Yes"][row["label"]]),
    "qnli": lambda row: (f'{row["sentence"]} Can we know "{row["question"]}"?', [" Yes", " No"][row["label"]]),
    "cmsqa": lambda row: (row["question"], f" {cmsqa_answer(row)}"),
    "swag": lambda row: (row["startphrase"], " " + row[f"ending{row['label']}"]),
    "webqs": lambda row: (row["question"], f" {row['answers'][0]}"),
    "geoquery": lambda row: (f"{row['nl']}\t", row["prolog"]),
    "nl2bash": lambda row: (f"{row['nl']}\t", row["bash"]),
    "mtop": lambda row: (f"{row['question']}\t", row["logical_form"]),
    "smcalflow": lambda row: (f"{row['user_utterance']}\t", row["lispress"]),
}


class Answers(DummyLM):
    """Gives the answer that it was told for each question."""

    def __init__(self, answers):
        super().__init__()
        self.answers = answers

    def _answer(self, prompt):
        return next(answer for question, answer in self.answers if prompt.endswith(question))

    def generate_until(self, requests, **_):
        return [self._answer(request.args[0]) for request in requests]

    def loglikelihood(self, requests, **_):
        return [(-0.01 if self._answer(r.args[0]) == r.args[1] else -99, False) for r in requests]


@pytest.fixture
def provide(tmp_path, monkeypatch):
    monkeypatch.setenv("ICL_SELECTORS_DATA", str(tmp_path))

    def write(name, train, validation):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.jsonl").write_text("\n".join(map(json.dumps, train)))
        with gzip.open(tmp_path / name / "validation.jsonl.gz", "wt") as file:
            file.write("\n".join(map(json.dumps, validation)))

    return write


def test_both_groups_show_20_shots_and_give_the_gold_full_marks(evaluate, provide, real_rows):
    rows = {name: real_rows(name, "validation")[::5][:44] for name in SHOWN}
    for name, own in rows.items():
        provide(name, own[4:], own[:4])
    oracle = Answers([SHOWN[name](row) for name, own in rows.items() for row in own[:4]])
    results = evaluate(["icl_classification", "icl_generation"], "bm25", model=oracle)
    for name, shown in SHOWN.items():
        for sample in results["samples"][f"icl_{name}"]:
            shots = ["".join(shown(rows[name][4 + row])) for row in sample["fewshot"]["ids"]]
            assert len(shots) == 20 and sample["arguments"][0][0] == "\n".join([*shots, shown(sample["doc"])[0]])
    assert len(results["results"]) == 12
    for scores in results["results"].values():
        assert {value for key, value in scores.items() if key.endswith(",none") and "stderr" not in key} == {1}


@pytest.mark.parametrize(
    ("name", "row", "answer", "metric", "score"),
    [
        ("webqs", {"question": "q", "answers": ["Paris", "The Hague"]}, " hague!", "exact_match", 1),
        ("webqs", {"question": "q", "answers": ["Paris", "The Hague"]}, "Paris, France", "exact_match", 0),
        ("mtop", {"question": "q", "logical_form": "[1, 2]"}, "[1, 2]", "exact_match", 1),
        ("mtop", {"question": "q", "logical_form": "[IN:A ]"}, "[in:a ]", "exact_match", 0),
        ("nl2bash", {"nl": "q", "bash": "ls -l"}, "ls -a", "char_bleu", (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25),
        ("nl2bash", {"nl": "q", "bash": "ls -la"}, "ls -", "char_bleu", math.exp(1 - 6 / 4)),
        ("nl2bash", {"nl": "q", "bash": "ls -l"}, "", "char_bleu", 0),
    ],
)
def test_metrics(evaluate, provide, name, row, answer, metric, score):
    provide(name, [row | {next(iter(row)): "another"}], [row])
    results = evaluate(f"icl_{name}", "bm25", model=Answers([("", answer)]), num_fewshot=1)
    assert results["results"][f"icl_{name}"][f"{metric},none"] == pytest.approx(score)


def test_funql_has_the_papers_pool_and_keeps_twins(evaluate, data_dir, real_rows, monkeypatch):
    monkeypatch.setenv("ICL_SELECTORS_DATA", str(data_dir))
    oracle = Answers([(f"\n{row['question']}\t", row["funql"]) for row in real_rows("geoquery_funql", "validation")])
    results = evaluate("icl_geoquery_funql", "bm25", model=oracle)
    samples = results["samples"]["icl_geoquery_funql"]
    assert len(samples) == 280 and results["results"]["icl_geoquery_funql"]["exact_match,none"] == 1
    prompts = [(sample["arguments"][0][0].split("\n"), sample["doc"]["question"]) for sample in samples]
    assert {len(lines) for lines, _ in prompts} == {21}
    assert sum(any(line.startswith(f"{own}\t") for line in lines[:-1]) for lines, own in prompts) == 105


def test_funql_is_read_from_an_archive_laid_out_as_its_source(evaluate, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "geoquery.zip", "w") as files:
        files.writestr("geoquery/standard/train.tsv", "rivers in m0\tanswer ( river ( m0 ) )\n")
        files.writestr("geoquery/standard/test.tsv", "cities in m0\tanswer ( city ( m0 ) )\n")
    load = datasets.load_dataset

    def load_here(data_files, **source):
        here = {split: f"{address.partition('::')[0]}::{archive}" for split, address in data_files.items()}
        return load(data_files=here, cache_dir=str(tmp_path), **source)

    monkeypatch.delenv("ICL_SELECTORS_DATA", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", load_here)
    results = evaluate("icl_geoquery_funql", "bm25", model=Answers([("", "answer(city(m0))")]), num_fewshot=1)
    (sample,) = results["samples"]["icl_geoquery_funql"]
    assert sample["arguments"][0][0] == "rivers in m0\tanswer(river(m0))\ncities in m0\t" and sample["exact_match"] == 1


def test_missing_data_is_named(evaluate, provide):
    with pytest.raises(SelectorError, match=r"train.jsonl\[.gz\] does not exist"):
        evaluate("icl_sst5", "bm25")


def test_the_demo_says_that_it_is_synthetic(evaluate):
    assert "synthetic" in evaluate("icl_demo", "bm25", limit=1)["results"]["icl_demo"]["alias"]
