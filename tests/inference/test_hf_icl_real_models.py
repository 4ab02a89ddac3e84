"""hf-icl against stock hf on published weights."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CITIES = ["Lima", "Oslo", "Hanoi", "Accra", "Quito", "Perth", "Kyoto", "Porto", "Tunis", "Cork"]
SHOTS = "".join(
    f"weather in {city} on day {day}\t[IN:GET_WEATHER [SL:LOCATION {city} ] [SL:DAY {day} ] ]\n"
    for day, city in enumerate(CITIES)
)


@pytest.mark.parametrize("name", ["EleutherAI/gpt-neo-125m", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_same_scores_and_texts(back_ends, name, caplog):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    pair = back_ends(model, AutoTokenizer.from_pretrained(name))
    prompt = SHOTS + "weather in Bern on day 3\t"
    assert len(pair.stock.tok_encode(prompt)) > 256  # beyond GPT-Neo's local window

    pair.assert_same_scores(
        [(prompt, "[IN:GET_WEATHER"), (prompt, "[IN:SET_ALARM ]"), ("", "Hello there"), ("Café in 東京 ", "is open")]
    )
    answer, _ = pair.assert_same_texts([prompt, "One, two, three,"], until=["\n"], max_gen_toks=20)
    assert answer.startswith("[IN:")
    assert "stock hf path" not in caplog.text
