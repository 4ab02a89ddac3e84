"""Writes stored/ and expected.json. Run it with ee92212 installed."""

import json
import os
import pickle
import re
import runpy
import shutil
import sys
import tempfile
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest.mock import patch

import program
import torch
import transformers as tf

import icl_selectors

HERE, RELEASE = Path(__file__).resolve().parent, Path(icl_selectors.__file__).parents[1]
STUDY = """\
models: [{name: lm, label: tiny, model_args: {dtype: float32}, device: cpu}]
tasks: [intents, commands]
include_path: tasks
samplers:
  - random
  - {name: bm25, options: {balance: true}, skip: [commands]}
num_fewshot: [4]
limit: 2
gen_kwargs: max_gen_toks=2
"""
FILES = {
    "study.yaml": STUDY,
    "version.txt": "stored",
    "more.csv": "input,output,label\nplay some techno music,audio,0\nwake me up on tuesday,bell,1\n",
    "tasks/one_split.yaml": "include: intents.yaml\ntask: one_split\ntest_split: train\n",
    # A random LM is never right, so its answer counts as "audio" whatever it writes.
    "tasks/reasons.yaml": """\
include: intents.yaml
task: reasons
output_type: generate_until
doc_to_choice: null
doc_to_target: "{{['audio', 'bell', 'line', 'post'][label]}} "
generation_kwargs: {until: ["\\n"], do_sample: false, max_gen_toks: 3}
filter_list:
  - {name: last, filter: [{function: regex, regex_pattern: "so (.+)!", fallback: audio}, {function: take_first}]}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true, regexes_to_ignore: [" "]}]
""",
}


def write_rows_and_models():
    earlier = HERE.with_name("4ba0941") / "stored"
    for name in ("encoder", "lm", "train.csv", "test.csv"):
        (shutil.copytree if (earlier / name).is_dir() else shutil.copy)(earlier / name, name)
    torch.manual_seed(0)
    config = tf.AutoConfig.from_pretrained("encoder", num_hidden_layers=1, num_labels=1)
    tf.BertForSequenceClassification(config).save_pretrained("reranker")
    tf.AutoTokenizer.from_pretrained("encoder", model_max_length=32).save_pretrained("reranker")
    for name, flags in program.EARLIER["NEW_TASKS"].items():
        program.icl_select(f"{program.EARLIER['NEW_TASK']} {flags} --name {name}")
    for name, text in FILES.items():
        Path(name).write_text(text)


def write_pickles():
    """Their cache is deleted afterwards, as a user's may be."""
    os.environ["ICL_SELECTORS_CACHE"] = "gone"
    Path("pickles").mkdir()
    for name, given in program.PICKLES.items():
        both = {"unfitted": program.selector(*given), "fitted": program.fit(program.selector(*given))}
        with patch.object(Path, "absolute", lambda path: path):  # so that they open in any copy of stored/
            for state, selector in both.items():
                Path("pickles", f"{name}-{state}.pickle").write_bytes(pickle.dumps(selector))


def store():
    os.environ["ICL_SELECTORS_CACHE"] = str(Path("cache").resolve())
    write_rows_and_models()
    program.icl_select(f"{program.FITS['udr']} --output_path udr")
    shutil.rmtree("cache/v1/checkpoints")  # large, and of the same form as the next
    program.icl_select(f"{program.FITS['epr']} --output_path epr")
    program.selector("knn", program.ENCODER).fit(program.pool())
    cone = program.selector("cone", program.SELECTORS["cone"][0]).fit(program.pool())
    with patch("icl_selectors.cache.transient", nullcontext):  # typed queries would leave no scores
        program.shots(cone)
    program.picked("--task reasons --include_path tasks --sampler bm25 --sampler_args rationales=lm")
    os.environ["ICL_SELECTORS_CACHE"] = "gone"
    program.icl_select(f"{program.FITS['ttf']} --output_path ttf")
    for folder, run in program.STORED_RUNS.items():
        program.evaluate(*run, folder)
    program.icl_select(program.EARLIER["STUDY"])
    program.icl_select(f"{program.EXPORT} export.jsonl")
    write_pickles()
    for unwanted in ("gone", "cache/v1/locks", "study/report.html", "study/cells/.lock"):
        shutil.rmtree(unwanted) if Path(unwanted).is_dir() else Path(unwanted).unlink(True)
    for file in Path().rglob("results_*.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))


def main():
    assert (RELEASE / "icl_selectors" / "selectors" / "stages.py").exists(), f"{RELEASE} is not ee92212"
    sys.dont_write_bytecode = True
    quick_harness = runpy.run_path(str(HERE.parents[1] / "quick_harness.py"))["quick_harness"]
    with tempfile.TemporaryDirectory() as work, quick_harness():
        (stored := Path(work, "stored")).mkdir()
        with chdir(stored):
            store()
        shutil.rmtree(HERE / "stored", ignore_errors=True)
        shutil.move(stored, HERE / "stored")
        expected = {}
        for name, step in program.STEPS.items():
            os.environ["ICL_SELECTORS_CACHE"] = str(Path(work, f"{name}-cache"))
            with chdir(shutil.copytree(HERE / "stored", Path(work, name))):
                expected[name] = json.loads(json.dumps(step()), parse_float=lambda text: round(float(text), 5))
    one_line_lists = re.sub(r"\[[^][{}\"]*\]", lambda found: " ".join(found[0].split()), json.dumps(expected, indent=1))
    assert json.loads(one_line_lists) == expected
    (HERE / "expected.json").write_text(one_line_lists + "\n")


if __name__ == "__main__":
    main()
