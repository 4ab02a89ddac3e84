"""What is compared where the text says nothing, or differs each time."""

import pytest

from icl_selectors import SelectorError

from .own_tasks import read_task
from .shipped_rows import ASKED, POOL, SHARED, fda, rows, splits, webqs, word, xnli


@pytest.mark.parametrize("output_type", ["multiple_choice", "generate_until"])
def test_a_lone_choice_is_the_answer_and_no_part_of_the_query(output_type):
    data = {"train": rows(fda, POOL), "test": [fda("", 3)]}
    settings = {"doc_to_text": "text", "doc_to_choice": "{{[value]}}", "doc_to_target": 0}
    assert read_task(data, output_type=output_type, **settings).queries == [""]


def test_one_docs_gold_does_not_decide_whether_choices_are_compared():
    def queries(first_gold):
        docs = [{"options": [text, "no"], "gold": [0]} for text in POOL]
        data = {"train": docs, "test": [docs[0] | {"gold": first_gold}, *docs[1:]]}
        settings = {"doc_to_text": "", "doc_to_choice": "options", "doc_to_target": "gold"}
        return read_task(data, output_type="multiple_choice", **settings).queries

    assert queries([0, 1]) == queries([1]) == [f"no {text}" for text in POOL]


def test_a_gold_index_that_is_no_number_stays_out_of_the_query():
    data = {"train": rows(xnli, POOL), "test": [xnli("a", 0), xnli("a", 0) | {"label": -1}]}
    settings = {"doc_to_text": "{{label}}", "doc_to_choice": "{{[premise, 'b', 'c']}}", "doc_to_target": "hypothesis"}
    assert read_task(data, output_type="multiple_choice", **settings).queries == ["a b c it is so"] * 2


def test_choices_that_are_drawn_anew_each_time_are_refused():
    draws = iter(range(1000))
    settings = {"doc_to_text": "", "doc_to_choice": lambda doc: [doc["value"], str(next(draws))], "doc_to_target": 0}
    with pytest.raises(SelectorError, match="drawn at random"):
        read_task(splits(fda, "train", "test"), output_type="multiple_choice", **settings)


def test_a_question_in_the_gen_prefix_is_compared():
    assert read_task(splits(fda, "train", "test"), doc_to_text="", gen_prefix="{{text}}").queries == ASKED


def test_accepted_answers_are_not_compared_as_choices(run):
    task = {"task": "listed", "dataset_path": "rows", "training_split": "train", "test_split": "test"}
    task |= {
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "answers",
        "doc_to_target": [0, 1],
    }
    result = run(task, {"train": rows(webqs, POOL), "test": [webqs("", 3)]})
    assert result.samples()[0]["fewshot_details"]["query"] == ""


def test_a_question_that_is_drawn_anew_each_time_is_refused(run):
    def prescription(text, gold):
        details = [{"medicine_name": word(gold), "medicine_dosage": "daily"}]
        return {"results": repr({"Symptoms/Complaints": [text], "medicine_details": details})}

    with pytest.raises(SelectorError, match="drawn at random"):
        run("med_prescriptions/med_prescriptions_easy.yaml", {"train": rows(prescription, SHARED)})
