"""Every selector, and training, on the card."""

import itertools
import math

import numpy as np
import pytest
import torch

from icl_selectors import Example, FitContext, make_selector
from icl_selectors.selectors.registry import selector_class

from ..training.conftest import SameLabelScorer
from . import simulated

QUERIES = ["ring my sister", "is it going to snow on friday", "we are out of cheese"]


@pytest.fixture(scope="module")
def pool(requests_pool):
    labels = sorted({row.output for row in requests_pool})
    return [Example(row.input, row.output, labels) for row in requests_pool[:40]]


def test_each_selector_picks_shots_with_the_default_device_and_precision(each_built_selector, pool, card):
    name, quick = each_built_selector
    selector = make_selector(name, **quick).fit(pool)
    for selection in selector.select(QUERIES, k=4):
        assert len(set(selection.ids)) == 4 and all(map(math.isfinite, selection.scores))
    if "encoder" in quick:
        assert selector.encoder.device.type == card


def test_each_selector_agrees_with_the_cpu_in_float32(each_built_selector, pool, card, tmp_path, monkeypatch):
    name, quick = each_built_selector
    known = selector_class(name).options_type.model_fields
    picks, checkpoint = [], {}
    for number, device in enumerate((card, "cpu")):
        monkeypatch.setenv("ICL_SELECTORS_CACHE", str(tmp_path / f"cache{number}"))
        hardware = {key: value for key, value in {"device": device, "dtype": "float32"}.items() if key in known}
        selector = make_selector(name, **quick | hardware | checkpoint).fit(pool)
        picks.append([set(selection.ids) for selection in selector.select(QUERIES, k=4)])
        if "checkpoint" in known and not checkpoint:  # dropout draws differently on a GPU, so train only there
            selector.save(tmp_path / "trained")
            checkpoint = {"checkpoint": str(tmp_path / "trained")}
    assert sum(len(first & second) for first, second in zip(*picks, strict=True)) >= 11  # of 12: one near tie may flip


COLOURS, THINGS = ["red", "green", "blue"], ["piano", "river", "horse", "doctor", "rocket", "bread", "castle", "lawyer"]
ROWS = [Example(f"{a} and {b}, {colour}", colour) for a in THINGS for b in THINGS if a != b for colour in COLOURS]
UNSEEN, SEEN = ROWS[::5], [row for number, row in enumerate(ROWS) if number % 5]


LEARNERS = {"ttf": {}, "epr": {"candidates": 100}, "ceil": {"candidates": 100, "subsets": 8, "subset_size": 2}}
TRAININGS = [("ttf", "float16")] if simulated.IN_USE else [*itertools.product(LEARNERS, ["float16", "bfloat16"])]


@pytest.mark.parametrize(("name", "dtype"), TRAININGS)
def test_training_in_half_precision_finds_the_label(built, name, dtype):
    def same_label_share(selector):
        pairs = zip(UNSEEN, selector.select(UNSEEN, k=8), strict=True)
        return np.mean([SEEN[shot].output == query.output for query, selection in pairs for shot in selection.ids])

    schedule = {"learning_rate": 1e-3, "epochs": 4 if simulated.IN_USE else 8, "batch_size": 16}
    trained = make_selector(name, encoder=built["bert"], dtype=dtype, **schedule, **LEARNERS[name])
    untrained = make_selector("bert", encoder=built["bert"]).fit(SEEN)
    share = same_label_share(trained.fit(SEEN, FitContext(scorer=SameLabelScorer())))
    assert share > same_label_share(untrained) + 0.1


@pytest.mark.parametrize("head", ["seq2seq", "multiple_choice"])
def test_the_other_heads_learn(built, head):
    pool = [Example(row.input, f"a {row.input[:5]}", [f"not {n}", f"a {row.input[:5]}"]) for n, row in enumerate(SEEN)]
    options = {"encoder": built["t5"], "output_weight": 0.5} if head == "seq2seq" else {"encoder": built["bert"]}
    selector = make_selector("ttf", head=head, learning_rate=1e-3, epochs=1, batch_size=8, **options).fit(pool[:50])
    assert len(selector.select(UNSEEN[:2], k=4)[0].ids) == 4
    before, *after = selector.facts["training"]["held_out_loss"]
    assert min(after) < before


@pytest.mark.parametrize("name", ["knn", "ttf"])
def test_encoding_and_training_leave_out_cudnns_attention(built, pool, name, empty_cache, monkeypatch):
    allowed, attend = [], torch.nn.functional.scaled_dot_product_attention

    def noting(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    make_selector(name, encoder=built["bert"], **{"epochs": 1} if name == "ttf" else {}).fit(pool)
    assert allowed and not any(allowed) and torch.backends.cuda.cudnn_sdp_enabled()


def test_mixing_devices_is_an_error(card):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=card) + torch.ones(2)
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2)[torch.tensor([0], device=card)]
    with pytest.raises((TypeError, RuntimeError)):
        torch.ones(2, device=card).numpy()
