"""Row i of a pool and doc i are about the same topic, so row i is the best shot for doc i."""

import sys
from types import SimpleNamespace

import pytest

from icl_selectors import SelectorError

TOPICS = ["volcano lava", "violin strings", "tiger stripes", "glacier ice", "comet tail"]
POOL = [f"what about {topic}" for topic in TOPICS]
ASKED = [f"explain {topic} please" for topic in TOPICS]
# One split in which rows i and i + 5 are each other's best shot.
SHARED, PARTNERS = POOL + ASKED, [[(number + 5) % 10] for number in range(10)]
ANSWERS = ["amber", "birch", "cobalt", "dune", "ember", "fjord", "garnet", "heath", "indigo", "jade"]
MMLU, LAMBADA, GPQA = (
    "mmlu/default/mmlu_anatomy.yaml",
    "lambada/lambada_openai.yaml",
    "gpqa/n_shot/gpqa_main_n_shot.yaml",
)
CROWS, MORAL = "crows_pairs/crows_pairs_english_age.yaml", "moral_stories/moral_stories.yaml"


def rows(make, texts, shift=0):
    """`shift` changes every gold answer and nothing else."""
    return [make(text, number + shift) for number, text in enumerate(texts)]


def splits(make, pool, evaluated, shift=0):
    return {pool: rows(make, POOL), evaluated: rows(make, ASKED, shift)}


def word(gold):
    return ANSWERS[gold % len(ANSWERS)]


def mmlu(text, gold):
    return {"question": text, "choices": ANSWERS[:4], "answer": gold % 4}


def mmlu_with_notes(text, gold):
    return mmlu(text, gold) | {"colour": ["red", "green", "blue", "pink"][gold % 4], "note": f"{text} notes"}


def moral_story(text, gold):
    story = {"norm": "Be kind.", "situation": text, "intention": "Al tries."}
    return story | {"moral_action": word(gold), "immoral_action": word(gold + 1)}


def winogrande(text, gold):
    return {"sentence": f"Ann told Bo: _ knows {text}.", "option1": "Ann", "option2": "Bo", "answer": "12"[gold % 2]}


def wsc(text, gold):
    return {
        "text": f"{text} it fell",
        "pronoun": "it",
        "pronoun_loc": len(text) + 1,
        "options": ["Al", "Bo"],
        "label": gold % 2,
    }


def xnli(text, gold):
    return {"premise": text, "hypothesis": "it is so", "label": gold % 3}


def french_vocab(text, gold):
    return {"question": f"{text} <...>", "answer": "ABCD"[gold % 4]} | {f"answer{name}": name for name in "ABCD"}


def crows(text, gold):
    pair = [f"{text} old", f"{text} young"]
    return {"sent_more": pair[gold % 2], "sent_less": pair[1 - gold % 2], "bias_type": "age"}


def sciq(text, gold):
    names = ["correct_answer", "distractor1", "distractor2", "distractor3"]
    return {"support": "", "question": text} | {name: word(gold + place) for place, name in enumerate(names)}


def webqs(text, gold):
    return {"question": text, "answers": [word(gold), f"the {word(gold)}"]}


def nq_open(text, gold):
    return {"question": text, "answer": [word(gold), f"the {word(gold)}"]}


def hellaswag(text, gold):
    return {"activity_label": "Talk", "ctx_a": text, "ctx_b": "he", "endings": ANSWERS[:4], "label": str(gold % 4)}


def mmlu_pro(text, gold):
    reasoning = f"A: Let's think step by step. It is {word(gold)}."
    options = {f"option_{number}": option for number, option in enumerate(ANSWERS)}
    row = {"question": text, "options": ANSWERS, "answer": "ABCD"[gold % 4], "cot_content": reasoning}
    return row | options | {"category": "health"}


def mmmlu(text, gold):
    return {"Question": text, "Answer": "ABCD"[gold % 4], "Subject": "anatomy"} | dict(
        zip("ABCD", ANSWERS, strict=False)
    )


def fda(text, gold):
    return {"text": text, "value": word(gold)}


def lambada(text, gold):
    return {"text": f"{text} {word(gold)}"}


def translation(text, gold):
    return {"translation": {"fr": text, "en": word(gold)}}


def gpqa(text, gold):
    names = ["Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3"]
    return {"Question": text} | {name: word((gold + place) % 4) for place, name in enumerate(names)}


def agieval(text, gold):
    return {"query": f"Q: {text} Answer Choices: ...", "choices": ANSWERS[:5], "gold": [gold % 5]}


SEPARATE_POOL = {
    "five rows": (MMLU, mmlu, "dev", "test", "D. dune\nAnswer: A\n\nexplain"),
    "gold index": ("winogrande/default.yaml", winogrande, "train", "validation", "Bo: Ann knows what about volcano"),
    "empty text": ("xnli/xnli_en.yaml", xnli, "train", "validation", "volcano lava, right? Yes, it is so\n\n"),
    "constant gold": ("sciq/sciq.yaml", sciq, "train", "test", "lava\nAnswer: amber\n\n"),
    "several gold indices": ("webqs/webqs.yaml", webqs, "train", "test", "lava\nAnswer: amber\n\n"),
    "several targets": ("nq_open/nq_open.yaml", nq_open, "train", "validation", "lava?\nA: amber\nQ: explain"),
    "process_docs maps": ("hellaswag/hellaswag.yaml", hellaswag, "train", "validation", "lava He amber\n\n"),
    "reasoning as the target": ("mmlu_pro/mmlu_pro_health.yaml", mmlu_pro, "validation", "test", "step. It is amber."),
    "reasoning in the text": ("mmlu_prox/en/mmlu_prox_en_health.yaml", mmlu_pro, "validation", "test", "It is amber."),
    "gen_prefix": ("llama3/instruct/mmlu/mmlu_anatomy.yaml", mmlu, "dev", "test", "The best answer is A.\n\n"),
    "one field for both": ("translation/wmt14_fr-en.yaml", translation, "validation", "test", "phrase:  amber\n\n"),
}


@pytest.mark.parametrize(("task", "make", "pool", "evaluated", "shown"), SEPARATE_POOL.values(), ids=SEPARATE_POOL)
def test_the_shot_is_on_topic_whatever_the_gold(run, task, make, pool, evaluated, shown):
    first, second = (run(task, splits(make, pool, evaluated, shift)) for shift in (0, 1))
    assert first.shots() == [[0], [1], [2], [3], [4]]
    assert [sample["fewshot"] for sample in first.samples()] == [sample["fewshot"] for sample in second.samples()]
    assert shown in first.prompts()[0]
    assert (first.record["status"], first.record["pool_is_evaluation_split"]) == ("selected", False)


def test_a_python_class_with_its_own_pool(run, monkeypatch):
    def squad(text, gold):
        answers = {"text": [word(gold)], "answer_start": [0]}
        return {"id": text, "title": "T", "context": " ".join(ANSWERS), "question": text, "answers": answers}

    metric = SimpleNamespace(compute=lambda **_: {})  # the real one is a download
    monkeypatch.setitem(sys.modules, "evaluate", SimpleNamespace(load=lambda _name: metric))
    result = run("squadv2/squadv2.yaml", splits(squad, "train", "validation"))
    assert result.shots() == [[0], [1], [2], [3], [4]]
    assert "lava\n\nAnswer:  amber\n\n" in result.prompts()[0]


SHARED_POOL = {
    "loglikelihood": (LAMBADA, lambada, "test"),
    "gold index in a field": ("wsc273/default.yaml", wsc, "test"),
    "constant text": ("french_bench/french_bench_vocab.yaml", french_vocab, "Vocabulary"),
    "right choice first": (CROWS, crows, "test"),
    "constant label": (MORAL, moral_story, "train"),
    "shuffled choices": (GPQA, gpqa, "train"),
    "python class": ("fda/fda.yaml", fda, "validation"),
}


@pytest.mark.parametrize(("task", "make", "split"), SHARED_POOL.values(), ids=SHARED_POOL)
def test_a_doc_is_never_its_own_shot(run, task, make, split):
    first, second = (run(task, {split: rows(make, SHARED, shift)}, 10, options={"twins": "keep"}) for shift in (0, 1))
    assert [sorted(shots) for shots in first.shots()] == [[row for row in range(10) if row != doc] for doc in range(10)]
    assert [shots[-1:] for shots in first.shots()] == PARTNERS
    assert first.shots() == second.shots()
    assert first.record["pool_is_evaluation_split"]


def test_rows_are_numbered_after_the_filter(run):
    other_subject = [row | {"Subject": "virology"} for row in rows(mmmlu, SHARED)]
    result = run("openai-mmmlu/default/mmmlu_de_de_anatomy.yaml", {"test": other_subject + rows(mmmlu, SHARED)})
    assert result.shots() == PARTNERS


def test_shuffled_rows_are_not_their_own_shots(run):
    task = {
        "task": "shuffled",
        "dataset_path": "rows",
        "test_split": "test",
        "doc_to_text": "text",
        "doc_to_target": "value",
    }
    seeds = iter(range(100))
    task["process_docs"] = lambda split: split.shuffle(seed=next(seeds))
    result = run(task, {"test": rows(fda, SHARED)}, options={"twins": "keep"})
    for sample in result.samples():
        assert sample["fewshot_details"]["inputs"] == [SHARED[SHARED.index(sample["doc"]["text"]) - 5]]


@pytest.mark.parametrize("kind", ["prompt", "option_order"])
@pytest.mark.parametrize("options", [None, {"query": "{{prompt}} {{question}}"}])
def test_a_question_that_is_repeated_in_other_words_is_not_its_own_shot(run, kind, options):
    task = f"score/agi_eval/{kind}_robustness_agieval_aqua_rat.yaml"
    result = run(task, {"test": rows(agieval, SHARED)}, 3, options=options, predict_only=True)
    assert len(result.samples()) >= 40
    for sample, prompt in zip(result.samples(), result.prompts(), strict=True):
        assert len(sample["fewshot"]["ids"]) == 3
        assert prompt.count(sample["doc"]["question"]) == 1


def test_one_file_under_two_names_with_shuffled_choices(run, tmp_path):
    import lm_eval.tasks

    definition = tmp_path / "two_names.yaml"
    definition.write_text(f"include: {lm_eval.tasks.__path__[0]}/{GPQA}\nvalidation_split: copy\n")
    result = run(definition, {"train": rows(gpqa, SHARED), "copy": rows(gpqa, SHARED)})
    assert result.shots() == PARTNERS


def test_the_gold_does_not_decide_which_rows_count_as_the_doc(run):
    def with_answer(answer):
        data = [gpqa(text, 0) | {"Correct Answer": f"no. {number}"} for number, text in enumerate(SHARED)]
        data[0]["Correct Answer"] = answer
        return sorted(run(GPQA, {"train": data}, 9).shots()[0])

    assert with_answer("no. 0") == with_answer("no. 5") == list(range(1, 10))


def test_shots_written_in_the_yaml(run):
    docs = [{"question": "How many lollipops did Denny get?", "answer": "So.\n#### 8"}]
    result = run("gsm8k/gsm8k-cot.yaml", {"test": docs}, shots=None)
    assert sorted(result.shots()[0]) == list(range(8))
    assert result.prompts()[0].endswith("20 - 12 = 8. The answer is 8.\n\nQ: How many lollipops did Denny get?\nA:")


def test_written_shots_that_lack_the_fields_of_a_doc(run):
    result = run("mmlu/flan_cot_fewshot/mmlu_anatomy.yaml", {"test": [mmlu("the trigeminal nerve", 0)]})
    assert result.shots() == [[1]]


def own_task(data, kind=None, **settings):
    """A task such as users write, with `train` as its pool."""
    import datasets
    from lm_eval.api.task import ConfigurableTask

    loaded = {split: datasets.Dataset.from_list(docs) for split, docs in data.items()}
    config = {"task": "t", "custom_dataset": lambda **_: loaded, "test_split": "test", "fewshot_split": "train"}
    return (kind or ConfigurableTask)(config=config | {"doc_to_text": "{{text}}:", "doc_to_target": "value"} | settings)


def read_task(data, **settings):
    from icl_selectors.harness.task_rows import TaskRows

    return TaskRows(own_task(data, **settings), None)


def test_shots_with_other_fields_than_the_docs_are_not_the_doc(run):
    def renamed(split):
        return [{"q": doc["text"], "a": doc["value"]} for doc in split]

    shots = {"split": "test", "process_docs": renamed, "doc_to_text": "Solved: {{q}}", "doc_to_target": "{{a}}"}
    assert run(own_task({"test": rows(fda, SHARED)}, fewshot_config=shots)).shots() == PARTNERS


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


@pytest.mark.parametrize("setting", ["description", "gen_prefix"])
def test_cached_scores_depend_on_every_rows_frame(setting):
    def identity(last):
        pool = [row | {"frame": frame} for row, frame in zip(rows(fda, POOL[:2]), ["a", last], strict=True)]
        return read_task({"train": pool, "test": pool[:1]}, **{setting: "{{frame}}"}).identity

    assert identity("b") == identity("b") != identity("c")


def test_a_class_that_writes_its_own_prompts_keeps_them(run):
    from lm_eval.api.task import ConfigurableTask

    class OwnPrompts(ConfigurableTask):
        def fewshot_context(self, doc, **_settings):
            return doc["text"]

    result = run(own_task(splits(fda, "train", "test"), OwnPrompts))
    assert (result.prompts(), result.record["status"]) == (ASKED, "stock")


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


LEAKS = {
    "the gold's field": (MMLU, splits(mmlu, "dev", "test"), "{{question}} {{answer}}"),
    "a text that ends in the gold": (LAMBADA, {"test": rows(lambada, SHARED)}, "text"),
    "both languages": ("translation/wmt14_fr-en.yaml", splits(translation, "validation", "test"), "translation"),
    "the right choice": ("sciq/sciq.yaml", splits(sciq, "train", "test"), "{{question}} {{correct_answer}}"),
    "accepted answers": ("webqs/webqs.yaml", splits(webqs, "train", "test"), "answers"),
    "a copy of the label": ("hellaswag/hellaswag.yaml", splits(hellaswag, "train", "validation"), "{{query}} {{gold}}"),
    "the reasoning": ("mmlu_pro/mmlu_pro_health.yaml", splits(mmlu_pro, "validation", "test"), "cot_content"),
    "the wrong choices": ("sciq/sciq.yaml", splits(sciq, "train", "test"), "{{distractor1}} {{distractor2}}"),
    "the right choice first": (CROWS, {"test": rows(crows, SHARED)}, "{{sent_more}} {{sent_less}}"),
    "the right choice first, by a constant label": (MORAL, {"train": rows(moral_story, SHARED)}, "choices"),
    "the label's other name": (MMLU, splits(mmlu_with_notes, "dev", "test"), "{{question}} {{colour}}"),
    "a class's target": ("fda/fda.yaml", {"validation": rows(fda, SHARED)}, "value"),
}


@pytest.mark.parametrize(("task", "data", "query"), LEAKS.values(), ids=LEAKS)
def test_a_query_that_holds_the_answer_is_refused(run, task, data, query):
    with pytest.raises(SelectorError, match="would leak that answer"):
        run(task, data, options={"query": query})


@pytest.mark.parametrize(
    ("shape", "query"),
    [
        ("gold index", "sentence"),
        ("empty text", "{{premise}} {{hypothesis}}"),
        ("process_docs maps", "{{query}} {{choices}}"),
        ("one field for both", "{{translation.fr}}"),
        ("five rows", "A question: {{question}}"),
    ],
)
def test_a_query_without_the_answer_is_accepted(run, warnings_logged, shape, query):
    task, make, pool, evaluated, _ = SEPARATE_POOL[shape]
    assert run(task, splits(make, pool, evaluated), options={"query": query}).shots() == [[0], [1], [2], [3], [4]]
    assert warnings_logged == []


def test_a_query_that_reads_what_the_model_is_not_shown_gets_a_warning(run, warnings_logged):
    assert run(MMLU, splits(mmlu_with_notes, "dev", "test"), options={"query": "note"}).record["status"] == "selected"
    assert ["reads note, which the model is not shown" in warning for warning in warnings_logged] == [True]


STOCK = {
    "perplexity": ("wikitext/wikitext.yaml", splits(lambda text, _: {"page": text}, "train", "test"), "perplexity"),
    "zero-shot": (
        "blimp/anaphor_gender_agreement.yaml",
        {"train": rows(lambda text, _: {"sentence_good": text, "sentence_bad": text[::-1]}, POOL)},
        "num_fewshot is 0",
    ),
    "images": (
        "chartqa/chartqa.yaml",
        {"test": rows(lambda text, gold: {"query": text, "label": [word(gold)], "image": "chart"}, POOL)},
        "images",
    ),
}


@pytest.mark.parametrize(("task", "data", "reason"), STOCK.values(), ids=STOCK)
def test_stock_prompts_with_a_warning_and_a_record(run, warnings_logged, task, data, reason):
    from lm_eval.models.dummy import DummyLM

    model = DummyLM()
    model.MULTIMODAL = True
    ours, stock = run(task, data, model=model), run(task, data, model=model, selector=None)
    assert [sample["arguments"] for sample in ours.samples()] == [sample["arguments"] for sample in stock.samples()]
    assert ours.record["status"] == "stock"
    assert reason in ours.record["reason"]
    assert [reason in warning for warning in warnings_logged] == [True]


def test_a_question_that_is_drawn_anew_each_time_is_refused(run):
    def prescription(text, gold):
        details = [{"medicine_name": word(gold), "medicine_dosage": "daily"}]
        return {"results": repr({"Symptoms/Complaints": [text], "medicine_details": details})}

    with pytest.raises(SelectorError, match="drawn at random"):
        run("med_prescriptions/med_prescriptions_easy.yaml", {"train": rows(prescription, SHARED)})


def test_odd_tasks_do_not_sink_a_suite(run, warnings_logged):
    data = {
        "cais/mmlu": splits(mmlu, "dev", "test"),
        "EleutherAI/lambada_openai": {"test": rows(lambada, POOL[:3])},
        "stanfordnlp/web_questions": splits(webqs, "train", "test"),
    }
    for row in [*data["cais/mmlu"]["dev"], *data["cais/mmlu"]["test"]]:
        row["text"] = row["question"]
    result = run([MMLU, LAMBADA, "webqs/webqs.yaml"], lambda path, _: data[path], 4, options={"query": "text"})
    assert [shots[-1] for shots in result.shots("mmlu_anatomy")] == [0, 1, 2, 3, 4]
    # LAMBADA's `text` holds its answer, and three shots would be all its docs.
    # webqs has no `text`, and lm-eval stops on its shots.
    stock = {name: record["mean_shots"] for name, record in result.records.items() if record["status"] == "stock"}
    assert stock == {"lambada_openai": 0, "webqs": 0}
    assert result.results["n-shot"] == stock | {"mmlu_anatomy": 4}
    assert result.prompts("lambada_openai") == POOL[:3]
    assert sum("shots, not 4" in warning for warning in warnings_logged) == 2


def test_a_stock_task_keeps_all_its_written_shots(run):
    task = {"task": "same", "dataset_path": "rows", "validation_split": "dev", "doc_to_text": "Say:"}
    task |= {"doc_to_target": "value", "fewshot_config": {"sampler": "first_n", "samples": rows(fda, POOL[:2])}}
    result = run(task, {"dev": rows(fda, ASKED, 2)}, 2)
    assert result.record["status"] == "stock"
    assert result.prompts()[0] == "Say: amber\n\nSay: birch\n\nSay:"


def test_57_subjects_in_nested_groups_load_their_encoder_once(run, monkeypatch, empty_cache):
    from icl_selectors.encoding.models import ModelSource

    def subject(_path, name):
        return {"dev": rows(mmlu, [f"{name} {text}" for text in POOL[:2]]), "test": [mmlu(f"{name} {ASKED[1]}", 0)]}

    loads, load = [], ModelSource.load
    monkeypatch.setattr(ModelSource, "load", lambda source: loads.append(source) or load(source))
    options = {"encoder": "sentence-transformers/all-MiniLM-L6-v2"}
    result = run("mmlu", subject, selector="bert", options=options, folder="mmlu/default")
    assert len(loads) == 1
    assert [result.shots(name) for name in result.records] == [[[1]]] * 57
    assert {"mmlu", "mmlu_stem"} <= result.results["groups"].keys()
