"""Rows in the columns of lm-eval's datasets. Pool row i and doc i share a topic, so row i is doc i's best shot."""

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
