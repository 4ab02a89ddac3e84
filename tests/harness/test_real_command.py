"""The flags through the commands. A start costs seconds, so only runs that test the hook get a process of their own."""

import json
import runpy
from dataclasses import dataclass
from pathlib import Path

import lm_eval
import pytest
import yaml
from transformers import AutoTokenizer

from icl_selectors import Example, make_selector
from icl_selectors.cli import main

quick_harness = runpy.run_path(str(Path(__file__).parents[1] / "quick_harness.py"))["quick_harness"]

SHIPPED = Path(lm_eval.__file__).parent / "tasks"
SHOTS = 3


@dataclass
class Run:
    folder: Path
    log: str

    @property
    def results(self):
        return json.loads(next(self.folder.rglob("results_*.json")).read_text())

    def samples(self, task):
        lines = next(self.folder.rglob(f"samples_{task}_2*.jsonl")).read_text().splitlines()
        return {sample["doc_id"]: sample for sample in map(json.loads, lines)}

    def prompts(self, task):
        return {doc: sample["arguments"]["gen_args_0"]["arg_0"] for doc, sample in self.samples(task).items()}

    def shots(self, task):
        return {doc: sample["fewshot"]["ids"] for doc, sample in self.samples(task).items()}


@pytest.fixture(scope="module")
def rows(requests_pool):
    """icl_demo's requests, in the columns of GSM8K, ARC and WinoGrande."""
    blanks = [
        {"sentence": f"{row.input}, said _ twice.", "option1": "Ann", "option2": "Bob", "answer": "1"}
        for row in requests_pool[:40]
    ]
    sums = [
        {"question": f"Ann says {row.input} {number} times.", "answer": f"{row.output}\n#### {number}"}
        for number, row in enumerate(requests_pool[:158])
    ]
    questions = [
        {
            "question": f"What will {row.input}?" + " Think it over." * (number % 7),
            "choices": {"text": [row.output, "nothing"][:: 1 if number % 2 else -1], "label": ["A", "B"]},
            "answerKey": "BA"[number % 2],
        }
        for number, row in enumerate(requests_pool[:158])
    ]
    gsm8k, arc = ((docs[8:], docs[:8]) for docs in (sums, questions))
    return {
        "my_gsm8k": {"train": gsm8k[0], "test": gsm8k[1]},
        "my_arc": {"train": arc[0], "validation": arc[1], "test": arc[1]},
        "own_pool": {"validation": arc[1]},
        "gold_1": {"train": blanks[8:], "validation": blanks[:8]},
        "gold_2": {"train": blanks[8:], "validation": [row | {"answer": "2"} for row in blanks[:8]]},
        "zero": {"train": gsm8k[0], "test": gsm8k[1]},
    }


@pytest.fixture(scope="module")
def start(command, rows, tmp_path_factory):
    """Runs the group `suite`, which has lm-eval's own definitions on local rows. With no `entry`, in this process."""
    home = tmp_path_factory.mktemp("suite")
    definitions = {
        "my_gsm8k": {"include": "gsm8k/gsm8k.yaml"},
        "my_arc": {"include": "arc/arc_easy.yaml"},
        "own_pool": {"include": "arc/arc_easy.yaml", "training_split": None, "test_split": None},
        "gold_1": {"include": "winogrande/default.yaml"},
        "gold_2": {"include": "winogrande/default.yaml"},
        "zero": {"include": "gsm8k/gsm8k.yaml", "num_fewshot": 0},
    }
    for name, settings in definitions.items():
        files = {split: str(home / f"{name}-{split}.jsonl") for split in rows[name]}
        for split, file in files.items():
            Path(file).write_text("\n".join(map(json.dumps, rows[name][split])))
        settings |= {"task": name, "tag": [], "include": str(SHIPPED / settings["include"])}
        settings |= {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
        (home / f"{name}.yaml").write_text(yaml.dump(settings))
    (home / "suite.yaml").write_text(yaml.dump({"group": "suite", "task": list(definitions)}))

    def run(entry, *arguments, model="dummy", tasks="suite", hook=True):
        folder = tmp_path_factory.mktemp("results")
        common = ["--model", model, "--tasks", tasks, "--include_path", home, "--num_fewshot", SHOTS]
        env = {"LM_HARNESS_CACHE_PATH": str(home / "requests"), "ICL_SELECTORS_NO_HOOK": "" if hook else "1"}
        arguments = [*common, "--log_samples", "--output_path", folder, *arguments]
        if entry:
            return Run(folder, command(*entry.split(), *arguments, env=env, quick=True).stderr)
        with quick_harness() as patch:
            patch.setattr("lm_eval.caching.cache.PATH", env["LM_HARNESS_CACHE_PATH"])
            assert main(["eval", *map(str, arguments)]) == 0
        return Run(folder, "")

    return run


@pytest.fixture(scope="module")
def selected(start):
    return start("lm_eval", "--fewshot_sampler", "bm25", "--cache_requests", "true")


@pytest.fixture(scope="module")
def plain(start, selected):
    return start(None, "--cache_requests", "true")


def test_each_question_gets_its_own_shots_from_a_train_pool(selected, rows):
    train, test = rows["my_gsm8k"]["train"], rows["my_gsm8k"]["test"]
    pool, queries = ([f"Question: {row['question']}\nAnswer:" for row in split] for split in (train, test))
    expected = make_selector("bm25").fit(list(map(Example, pool))).select(queries, k=SHOTS)
    for doc, sample in selected.samples("my_gsm8k").items():
        assert sample["fewshot"] == {"ids": expected[doc].ids[::-1], "scores": expected[doc].scores[::-1]}
        shots = "".join(f"{pool[row]} {train[row]['answer']}\n\n" for row in sample["fewshot"]["ids"])
        assert selected.prompts("my_gsm8k")[doc] == shots + queries[doc]
    for doc, shots in selected.shots("my_arc").items():
        assert all(rows["my_arc"]["train"][row]["question"] in selected.prompts("my_arc")[doc] for row in shots)


def test_the_results_record_the_selection(selected):
    record = selected.results["fewshot_sampler"]["my_arc"]
    expected = {"selector": "bm25", "seed": 1234, "pool_size": 150, "mean_shots": SHOTS, "docs_trimmed": 0}
    assert record.items() >= (expected | {"twins_found": 0, "format_version": 1}).items()
    assert record["options"]["order"] == "ascending" and record["options"]["k1"] == 1.5 and "seconds" in record


def test_a_doc_is_not_its_own_shot(selected):
    assert all(doc not in shots and len(shots) == SHOTS for doc, shots in selected.shots("own_pool").items())


def test_a_zero_shot_task_is_named(selected):
    assert "zero: bm25 has no effect" in selected.log
    assert selected.results["fewshot_sampler"]["zero"]["status"] == "stock"


def test_a_gold_index_is_not_the_query(selected):
    assert selected.shots("gold_1") == selected.shots("gold_2")
    assert len(set(map(tuple, selected.shots("gold_1").values()))) > 1


def test_a_later_plain_run_is_stock_lm_eval(start, plain, rows):
    stock = start("lm-eval run", hook=False)
    assert plain.results["results"] == stock.results["results"] and "fewshot_sampler" not in plain.results
    assert all(plain.samples(task) == stock.samples(task) for task in rows)


def test_the_request_cache_replays_no_other_runs_prompts(start, selected, plain):
    flags = ["--fewshot_sampler", "bm25", "--fewshot_sampler_args", "order=descending", "--cache_requests", "true"]
    descending = start(None, *flags)
    assert descending.shots("my_arc") == {doc: shots[::-1] for doc, shots in selected.shots("my_arc").items()}
    for earlier in (selected, plain):
        assert not set(descending.prompts("my_arc").values()) & set(earlier.prompts("my_arc").values())


def test_a_config_file_and_samples_give_a_doc_the_same_shots(start, selected, tmp_path):
    (tmp_path / "run.yaml").write_text("fewshot_sampler: bm25\nfewshot_sampler_args: {twins: keep}")
    some = start(None, "--config", tmp_path / "run.yaml", "--samples", '{"my_arc": [6, 2]}', tasks="my_arc")
    assert some.prompts("my_arc") == {doc: selected.prompts("my_arc")[doc] for doc in (2, 6)}
    assert some.results["fewshot_sampler"]["my_arc"]["options"]["twins"] == "keep"


def test_whole_shots_are_dropped_to_fit_a_chat_model_without_the_hook(start, selected, tiny_lm):
    flags = ["--model_args", f"pretrained={tiny_lm},max_length=90", "--device", "cpu", "--apply_chat_template"]
    cut = start("icl-select eval", *flags, "--fewshot_sampler", "bm25", model="hf", tasks="my_arc", hook=False)
    tokenizer, shots = AutoTokenizer.from_pretrained(tiny_lm), cut.shots("my_arc")
    for doc, sample in cut.samples("my_arc").items():
        assert shots[doc] == selected.shots("my_arc")[doc][SHOTS - len(shots[doc]) :]
        for request in sample["arguments"].values():
            assert request["arg_0"].count("<assistant>") == len(shots[doc]) + 1
            assert len(tokenizer(request["arg_0"] + request["arg_1"]).input_ids) <= 90
    trimmed = sum(len(own) < SHOTS for own in shots.values())
    assert cut.results["fewshot_sampler"]["my_arc"]["docs_trimmed"] == trimmed > 0 and any(shots.values())
