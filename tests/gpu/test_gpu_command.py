"""`lm_eval` on real rows, with the selector on the card. lm-eval puts its own model on the CPU if that is simulated."""

import gzip
import json
import sys

import pytest
from lm_eval.__main__ import cli_evaluate

from icl_selectors.encoding.models import ModelSource

from ..quick_harness import quick_harness

OPTIONS = {"mlsm": "n_layers=2", "epr": "anchors=8,candidates=4,epochs=1"}


@pytest.mark.parametrize("sampler", OPTIONS)
def test_cold_and_then_warm_offline(built, card, real_rows, empty_cache, tmp_path, monkeypatch, sampler):
    (tmp_path / "sst5").mkdir()
    for split, rows in {"train": 40, "validation": 4}.items():
        lines = "\n".join(map(json.dumps, real_rows("sst5", split)[:rows]))
        (tmp_path / "sst5" / f"{split}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    monkeypatch.setenv("ICL_SELECTORS_DATA", str(tmp_path))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    loads, load = [], ModelSource.load
    monkeypatch.setattr(ModelSource, "load", lambda source, **more: loads.append(source) or load(source, **more))

    def run(model):
        line = f"""lm_eval --model {model} --model_args pretrained={built["lm"]},dtype=float32,use_kernels=False
            --device {card} --tasks icl_sst5 --num_fewshot 3 --log_samples --output_path {tmp_path / model}
            --fewshot_sampler {sampler} --fewshot_sampler_args encoder={built["bert"]},{OPTIONS[sampler]}"""
        with quick_harness() as patch:
            patch.setattr(sys, "argv", line.split())
            cli_evaluate()
        (results,), (samples,) = ((tmp_path / model).rglob(name) for name in ("results_*", "samples_*"))
        record = json.loads(results.read_text())["fewshot_sampler"]["icl_sst5"]
        assert record["options"]["device"] == f"{card}:0" and record["options"]["dtype"] == "float16"
        lines = list(map(json.loads, samples.read_text().splitlines()))
        scores = [float(score) for line in lines for score, _ in line["filtered_resps"]]
        return [line["arguments"] for line in lines], scores

    prompts, scores = run("hf-icl")
    assert len(prompts) == 4 and loads
    loads.clear()
    assert run("hf") == (prompts, pytest.approx(scores, abs=1e-3)) and not loads
