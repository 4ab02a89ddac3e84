"""Prompts that do not fit. The dummy model counts a token for every three bytes."""

import itertools

import pytest
from lm_eval.loggers import EvaluationTracker

from icl_selectors.harness.run.trimming import fit_shots

LONG = ("tiger stripes " * 60, "long")
TRAIN = [LONG, *((f"tiger {word}", word) for word in ("cub", "paws", "tail", "eyes", "den")), ("comet", "ice")]
DOCS = [("tiger stripes", "x"), ("comet tail", "y")]


def details(results, key):
    return [sample["fewshot_details"][key] for sample in results["samples"]["mine"]]


def test_any_lengths_keep_the_best_shots_that_can_fit():
    for lengths in itertools.product((1, 3, 9), repeat=4):
        fit = fit_shots(4, lambda places, lengths=lengths: sum(lengths[place] for place in places) > 5)
        usable = [place for place in range(4) if lengths[place] <= 5]
        totals = itertools.accumulate(lengths[place] for place in usable)
        assert list(fit.kept) == [place for place, total in zip(usable, totals, strict=True) if total <= 5]


@pytest.mark.parametrize("options", ["", "order=descending", "order=random", "fixed=6,order=random"])
def test_a_row_that_cannot_fit_alone_is_passed_over_and_replays(evaluate, task, options, tmp_path, warnings_logged):
    def run(selector, given, **arguments):
        return evaluate(task(TRAIN, DOCS), selector, given, num_fewshot=7, **arguments)

    whole, tracker = run("bm25", options), EvaluationTracker(output_path=str(tmp_path))
    fitted = run("bm25", f"{options},max_tokens=100", evaluation_tracker=tracker)
    record, expected = fitted["fewshot_sampler"]["mine"], details(whole, "outputs")
    assert (record["shots_passed_over"], record["docs_too_long"], record["mean_shots"]) == (2, 0, 6)
    assert "Passed over 2 that do not fit even alone" in warnings_logged[-1]
    for shown, before, fixed in zip(details(fitted, "outputs"), expected, details(whole, "fixed"), strict=True):
        in_place = fixed - ("long" in before[:fixed]) if "random" in options else 6
        assert shown[:in_place] == [one for one in before if one != "long"][:in_place]
    assert "long" not in details(fitted, "vote")

    samples = fitted.pop("samples")
    prompts = [sample["arguments"][0][0] for sample in samples["mine"]]
    tracker.save_results_aggregated(results=fitted, samples=samples)
    tracker.save_results_samples(task_name="mine", samples=samples["mine"])
    assert [one["arguments"][0][0] for one in run("replay", f"shots={tmp_path}")["samples"]["mine"]] == prompts


def test_a_question_that_does_not_fit_is_counted(evaluate, task, warnings_logged):
    results = evaluate(task(TRAIN[1:], [LONG, DOCS[1]]), "bm25", "max_tokens=100")
    assert results["fewshot_sampler"]["mine"]["docs_too_long"] == 1
    assert (details(results, "question_fits"), details(results, "passed_over")) == ([False, True], [0, 0])
    assert "for 1 of 2 docs, the question itself does not fit 100 tokens" in warnings_logged[-1]
