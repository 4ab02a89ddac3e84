"""What the report says in words: its opening, its notes and its methods."""

import pytest

from icl_selectors.report.build import build_report
from icl_selectors.report.labels import short_labels
from icl_selectors.report.wording import vote_verdict


def right(count):
    return [1] * count + [0] * (40 - count)


def limited(results):
    for sizes in results["n-samples"].values():
        sizes["original"] = 1000


def with_labels(lines):
    arguments = {f"gen_args_{n}": {"arg_0": "q", "arg_1": f" {label}"} for n, label in enumerate(["right", "wrong"])}
    return [line | {"arguments": arguments, "filtered_resps": [[line["acc"], False], [0.5, False]]} for line in lines]


def test_the_opening_says_which_selectors_won_and_where(write_run, tmp_path):
    write_run("random", {"a": right(15), "b": right(15)})
    write_run("knn", {"a": right(16), "b": right(14)})
    write_run("mlsm", {"a": right(35), "b": right(0)})
    write_run("bm25", {"a": right(30), "b": right(35)})
    assert build_report([tmp_path]).opening == [
        "This report covers m on a and b (80 docs in all), with 4 shots chosen by 4 selectors.",
        "bm25 beats random by 37.5 to 50.0 points in both comparisons.",
        "mlsm beats random by 50.0 points in 1 of 2 comparisons, on a; "
        "it loses to random by 37.5 points in 1 of 2 comparisons, on b.",
        "knn cannot be told from random.",
    ]


def test_a_lower_score_wins_where_lower_is_better(write_run, tmp_path):
    for selector, count in (("random", 30), ("bm25", 10)):
        write_run(selector, right(count), edit_results=lambda r: r.update(higher_is_better={"quiz": {"acc": False}}))
    assert build_report([tmp_path]).opening[1] == "bm25 beats random by 50.0 points."


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ({"a": (11, 12), "b": (10, 10)}, ["Nothing can be told apart: none of the 4 differences is significant"]),
        ({"a": (10, 30), "b": (11, 31)}, ["bm25 beats", "The models cannot be told apart."]),
        (
            {"a": (10, 10), "b": (30, 30), "c": (11, 29)},
            [
                "bm25 beats",
                "b is clearly ahead of a and c in 3 of 4 comparisons",
                "c is clearly ahead of a in 1 of 2 comparisons",
            ],
        ),
        ({"a": (10, 30), "b": (30, 10)}, ["with a; it loses", "a and b lead by turns"]),
    ],
)
def test_the_opening_says_which_models_are_ahead(write_run, tmp_path, scores, said):
    for model, counts in scores.items():
        for selector, count in zip(("random", "bm25"), counts, strict=True):
            write_run(selector, right(count), model=model)
    _, *sentences = build_report([tmp_path]).opening
    assert all(part in sentence for part, sentence in zip(said, sentences, strict=True)), sentences


def test_runs_that_cannot_be_paired_are_not_called_equal(write_run, tmp_path):
    write_run("random", right(0), edit_samples=lambda _: [])
    write_run("bm25", right(40), edit_samples=lambda _: [])
    assert build_report([tmp_path]).opening[1].startswith("No difference could be tested")


def test_notes_that_repeat_are_one(write_run, tmp_path):
    for model in ("a", "b", "c{0}"):
        for selector in ("epr", "ttf"):
            scores = {f"t{n}": right(9) for n in range(8)}
            write_run(selector, scores, model=model, record={"docs_trimmed": 2, "folds": 5})
    folds, trimmed = build_report([tmp_path]).notes
    assert folds.startswith("On t0, t1, t2, t3, t4 and 3 more, epr and ttf learned from other docs")
    assert trimmed.endswith("to fit the prompts of a, b and c{0}.")


@pytest.mark.parametrize(
    ("changes", "balanced_too", "advice"),
    [
        ({}, False, []),
        ({"edit_results": limited}, False, ["More docs"]),
        ({"edit_samples": with_labels}, False, ["balance=true"]),
        ({"edit_samples": with_labels}, True, []),
    ],
)
def test_a_note_advises_only_what_is_left_to_try(write_run, tmp_path, changes, balanced_too, advice):
    write_run("bm25", right(10), votes=right(10), **changes)
    if balanced_too:
        write_run("bm25", right(30), votes=right(10), record={"given_options": {"balance": True}}, **changes)
    note = build_report([tmp_path]).notes[0]
    assert note.startswith("The shots' vote is the answer that")
    assert [words for words in ("More docs", "balance=true") if words in note] == advice


def test_the_warnings_of_the_runs_are_notes(write_run, tmp_path):
    for task, rows in (("a", "1,200"), ("b", "7")):
        write_run("knn", {task: right(9)}, record={"warnings": [f"{rows} rows were cut."]})
    assert build_report([tmp_path]).notes == [
        "On a and b, with knn: 1,200 rows were cut. These figures are for knn on a."
    ]


def test_empty_answers_are_named_in_place_of_advice(write_run, tmp_path):
    def emptied(lines):
        return [line | {"resps": [[" " if line["doc_id"] else "x"]], "filtered_resps": ["[invalid]"]} for line in lines]

    write_run("bm25", right(0), votes=right(1), edit_samples=emptied, edit_results=limited)
    report = build_report([tmp_path])
    assert report.opening[1].startswith("Most answers of m were empty")
    assert report.notes[0].startswith("Answers of m on quiz were empty, for 39 of 40 docs.")
    assert "more docs" not in " ".join(report.notes).lower()
    assert vote_verdict(report.panels[0].rows[0]) == "empty answers"


def test_the_methods_name_the_versions_encoder_pool_and_seeds(write_run, tmp_path):
    def edit(results):
        limited(results)
        results["config"] |= {"model_dtype": "torch.float32", "model_sha": "0123456789"}

    pool = {"pool_sources": {"quiz:train": 5010}}
    knn = pool | {"options": {"encoder": "org/mini"}, "encoder_revision": "abcdef0123"}
    for seed in (1, 2):
        write_run("random", right(10), seed=seed, record=pool, edit_results=edit)
        write_run("knn", right(30), seed=seed, record=knn, edit_results=edit)
    assert build_report([tmp_path]).methods.startswith(
        "We evaluated m (revision 01234567, float32) on quiz (40 of its 1,000 docs, scored by acc), with "
        "lm-evaluation-harness 0.4.13, Transformers 5.27.0 and icl-selectors 0.2.0. Prompts had 4 shots, chosen by "
        "random and knn. The encoder was org/mini (revision abcdef01). The pool was train (5,000 rows for "
        "quiz), after duplicates were merged. The few-shot seeds were 1 and 2."
    )


@pytest.mark.parametrize("change", [{}, {"changed_since": ["b"]}, {"held_out_rows": "some"}])
def test_the_methods_say_how_a_setting_was_tuned_only_while_that_holds(write_run, tmp_path, change):
    write_run("bm25", right(10), record={"tuned": {"model": "m", "held_out_rows": {"a": [1, 2], "b": [7]}} | change})
    said = "The choice of bm25 and of the number of shots was made with m on 3 rows held out from the pool"
    assert (said in build_report([tmp_path]).methods) == (not change)


def test_the_methods_claim_no_version_that_the_results_lack(write_run, tmp_path):
    write_run("bm25", right(10), edit_results=lambda results: results.pop("icl_selectors_version"))
    assert "icl-selectors (version not recorded)" in build_report([tmp_path]).methods


@pytest.mark.parametrize(
    "labels",
    [
        {"org/m(revision=step1,weights=ab12)": "m(revision=step1)", "m": "m"},
        {"/x/a/ckpt-5": "a/ckpt-5", "/x/b/ckpt-5/": "b/ckpt-5", "/x/b/ckpt-6": "ckpt-6"},
        {"runs/a/500": "a/500", "knn(encoder=org/e,pool=/d/f.csv)": "knn(encoder=e,pool=f.csv)"},
    ],
)
def test_short_labels_stay_distinct(labels):
    assert short_labels(labels) == labels
