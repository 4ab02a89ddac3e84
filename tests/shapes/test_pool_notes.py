"""What a run says, or refuses, when `pool=` changes more than the rows."""

import lm_eval.tasks
import pytest

from icl_selectors import SelectorError

from .own_tasks import own_task
from .shipped_rows import fda, splits


def test_a_pool_that_holds_the_evaluation_rows_is_not_comparable(run, warnings_logged):
    def warnings(pool, **settings):
        task = own_task(splits(fda, "dev", "validation"), test_split=None, validation_split="validation", **settings)
        return run(task, options={"pool": pool}).record.get("warnings", [])

    (warning,) = warnings("dev+validation", fewshot_split="dev")
    assert "its split 'validation'" in warning and "not comparable" in warning and f"t: {warning}" in warnings_logged
    assert warnings("dev", fewshot_split="dev") == warnings("validation", fewshot_split="validation") == []


def test_shots_that_lose_their_reasoning_are_named(run):
    def solved(text, gold):
        return {"question": text, "answer": f"Take the first number, and add the second to it.\n#### {gold}"}

    data = splits(solved, "train", "test")
    (warning,) = run("gsm8k/gsm8k-cot.yaml", data, options="pool=train").record["warnings"]
    assert "5 of the 5 rows of pool=train give a bare answer" in warning and "rationales=true" in warning
    assert not run("gsm8k/gsm8k.yaml", data, options="pool=train").record.get("warnings")


def test_symbols_need_a_lender_with_the_same_label_words(run):
    def pair(text, gold):
        return {"sentence1": text, "sentence2": "it is", "label": gold % 2, "idx": gold}

    def lent(lender):
        options = {"pool": f"{lm_eval.tasks.__path__[0]}/glue/{lender}/default.yaml:train", "labels": "abstract"}
        return run("glue/rte/default.yaml", splits(pair, "train", "validation"), options=options)

    assert set(lent("rte").record["symbols"]) == {"True", "False"}
    with pytest.raises(SelectorError, match="other label words than its docs, and lack 'False'"):
        lent("mrpc")
