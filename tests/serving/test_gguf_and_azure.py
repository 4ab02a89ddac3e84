"""Two back ends that lm-eval builds unlike the other clients. The server is a mock on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lm_eval.models.gguf import GGUFLM

from icl_selectors import SelectorError
from icl_selectors.harness.models import server
from icl_selectors.harness.models.model_identity import model_identity
from icl_selectors.harness.run.budget import Budget


class Llama(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": self.server.name, "created": id(self)}]})

    def do_POST(self):
        self.server.prompts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"])
        self.answer({"choices": [{"text": "a", "logprobs": {"token_logprobs": [None, self.server.score]}}]})

    def answer(self, content):
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def llama():
    with ThreadingHTTPServer(("127.0.0.1", 0), Llama) as mock:
        vars(mock).update(name="model.gguf", score=-1.5, status=200, prompts=[])
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.mark.parametrize("is_object", [False, True])
def test_another_model_at_the_same_address_is_another_model(llama, is_object):
    def identity():
        return model_identity(GGUFLM(llama.url) if is_object else "gguf", {"base_url": llama.url})

    first = identity()
    assert identity() == first
    llama.score = -2.5
    second = identity()
    llama.name = "other.gguf"
    assert first != second != identity()
    llama.status = 500
    with pytest.raises(SelectorError, match="does not say which model"):
        identity()


def test_gguf_keeps_to_the_max_length_given(llama, demo, monkeypatch, warnings_logged):
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _results: None)
    record, _ = demo("gguf", {"base_url": llama.url, "max_length": 300}, num_fewshot=40, limit=1)
    assert (record["token_limit"], record["docs_trimmed"], record["tokens_counted_exactly"]) == (299, 1, False)
    assert 600 < len(llama.prompts[-1]) < 3 * 300
    record, _ = demo("gguf", {"base_url": llama.url}, num_fewshot=40, limit=1)
    assert record["mean_shots"] == 40 and "Pass it as max_length=N" in warnings_logged[-1]


def test_azure_gets_the_max_length_that_it_discards(llama, monkeypatch):
    pytest.importorskip("openai")
    from lm_eval.models.openai_completions import AzureOpenaiChatCompletionsLM

    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "none")
    arguments = {"model": "deployment", "base_url": llama.url, "max_length": 128_000}
    server.adopt_length_limit(lm := AzureOpenaiChatCompletionsLM(**arguments), arguments)
    assert Budget(lm, None).limit == 127_999
