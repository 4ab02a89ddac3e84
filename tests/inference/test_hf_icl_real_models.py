"""hf-icl against stock hf on published weights."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CITIES = ["Lima", "Oslo", "Hanoi", "Accra", "Quito", "Perth", "Kyoto", "Porto", "Tunis"]
SHOTS = [
    f"weather in {city} on day {day}\t[IN:GET_WEATHER [SL:LOCATION {city} ] [SL:DAY {day} ] ]\n"
    for day, city in enumerate(CITIES)
]


@pytest.mark.parametrize(
    ("name", "shots"), [("EleutherAI/gpt-neo-125m", 9), ("distilbert/distilgpt2", 2), ("HuggingFaceTB/SmolLM2-135M", 2)]
)
def test_same_scores_and_texts(back_ends, name, shots):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    pair = back_ends(model, AutoTokenizer.from_pretrained(name))
    prompt = "".join(SHOTS[:shots]) + "weather in Bern on day 3\t"
    assert len(pair.stock.tok_encode(prompt)) > getattr(model.config, "window_size", 0)

    pair.assert_same_scores(
        [(prompt, "[IN:GET_WEATHER"), (prompt, "[IN:SET_ALARM ]"), ("", "Hello there"), ("Café in 東京 ", "is open")]
    )
    answer, _ = pair.assert_same_texts([prompt, "One, two, three,"], until=["\n"], max_gen_toks=8)
    assert answer.startswith("[IN:")
    assert [ladder.refusals for ladder in pair.fast._ladders.values()] == [[], []]
