import json
import shutil
from pathlib import Path

import pytest


def test_a_saved_selector_works_on_another_pool_with_no_lm_and_no_cache(icl_select, encoder, empty_cache):
    options = f"encoder={encoder},anchors=8,candidates=4,epochs=1"
    fitted = icl_select(f"fit --task icl_demo --sampler epr --sampler_args {options} --model dummy --output_path saved")
    assert "--fewshot_sampler epr --fewshot_sampler_args checkpoint=saved" in fitted.out
    assert {path.suffix for path in Path("saved").iterdir()} == {".json", ".safetensors"}
    shutil.rmtree(empty_cache)

    Path("pool.csv").write_text("text,label\nthe soup was cold,food\nthe train was late,travel\n")
    pick = "pick --train pool.csv --input text --output label --query 'delayed train' -k 1 --export -"
    picked = icl_select(f"{pick} --sampler epr --sampler_args checkpoint=saved")
    assert json.loads(picked.out)["outputs"] == ["travel"]

    analyze = "analyze --task icl_demo --only cka --samplers 'epr(checkpoint=saved)' --output_path figures"
    icl_select(f"{analyze} --sampler_args encoder={encoder}")
    *lower, last = (float(row.split(",")[-1]) for row in Path("figures/cka_retriever.csv").read_text().split()[1:])
    assert max(lower) < last == pytest.approx(1, abs=0.01)  # one step of training moves the last layer little

    assert "will not be overwritten" in icl_select("fit --task icl_demo --output_path saved", ok=False).err


@pytest.mark.parametrize(("sampler", "message"), [("bm25", "trains nothing"), ("epr", "needs an LM")])
def test_what_cannot_be_fitted_leaves_no_folder(icl_select, encoder, sampler, message):
    options = f"--sampler_args encoder={encoder}" if sampler == "epr" else ""
    refused = icl_select(f"fit --task icl_demo --sampler {sampler} {options} --output_path saved", ok=False)
    assert message in refused.err
    assert not Path("saved").exists()
