"""How pool rows are read as shots."""

import pytest

from .own_tasks import read_task
from .shipped_rows import ANSWERS, MMLU, POOL, fda, mmlu, rows, splits


@pytest.mark.parametrize("setting", ["description", "gen_prefix"])
def test_cached_scores_depend_on_every_rows_frame(setting):
    def identity(last):
        pool = [row | {"frame": frame} for row, frame in zip(rows(fda, POOL[:2]), ["a", last], strict=True)]
        return read_task({"train": pool, "test": pool[:1]}, **{setting: "{{frame}}"}).identity

    assert identity("b") == identity("b") != identity("c")


def test_an_answer_inside_the_shots_text_is_its_output():
    shots = {"doc_to_text": "{{text}}: {{value}}\n\n", "doc_to_target": ""}
    task_rows = read_task(splits(fda, "train", "test"), fewshot_config=shots)
    assert [example.output for example in task_rows.examples] == ANSWERS[:5]
    assert task_rows.request([0], 1) == (f"{POOL[0]}: amber\n\n{POOL[1]}:", " birch")


def test_null_and_unlabelled_rows_are_no_shots(run):
    data = splits(mmlu, "dev", "test")
    data["dev"][0]["question"], data["dev"][1]["answer"] = None, -1
    result = run(MMLU, data, 5)
    assert [sorted(shots) for shots in result.shots()] == [[2, 3, 4]] * 5
    assert result.record["unusable_rows"] == 2
