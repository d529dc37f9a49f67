import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from tritonup.backends.served.vllm import hub, settings


def read(folder, text):
    (folder / "model.json").write_text(text, encoding="utf-8")
    return settings.read(folder)


def test_keys_that_only_vllm_uses_are_set_aside(tmp_path):
    text = '\ufeff{"model": "a/b", "max_model_len": 64, "enforce_eager": true}\r\n'
    assert read(tmp_path, text) == (settings.Settings("a/b", max_model_len=64), ["enforce_eager"])


def test_a_folder_beside_model_json_can_be_the_model(tmp_path):
    (tmp_path / "weights").mkdir()
    assert read(tmp_path, '{"model": "weights"}')[0].model == str(tmp_path / "weights")


@pytest.mark.parametrize(("text", "tokens"), [('"8k"', 8000), ('"8K"', 8192), ("-1", None)])
def test_max_model_len_may_be_written_as_vllm_allows(tmp_path, text, tokens):
    assert read(tmp_path, f'{{"model": "a/b", "max_model_len": {text}}}')[0].max_model_len == tokens


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model": "a/b",}', "cannot be read"),
        ("[]", "must name a model"),
        ('{"model": 5}', "model in model.json must be a string"),
        ('{"model": "a/b", "max_num_seqs": 0}', "max_num_seqs .* above 0"),
        ('{"model": "a/b", "dtype": "int4"}', "one of .*bfloat16"),
        ('{"model": "a/b", "gpu_memory_utilization": 70}', "at most 1"),
    ],
)
def test_a_bad_model_json_is_explained(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("status", "code", "token", "message"),
    [
        (401, "GatedRepo", "", "is gated, and HF_TOKEN is not set.*huggingface.co/acme/llm"),
        (403, "GatedRepo", "hf_secret", "is gated, and HF_TOKEN has no access"),
        (403, "", "", "is gated or blocked, and HF_TOKEN is not set"),
        (401, "RepoNotFound", "", "Check the name in model.json"),
    ],
)
def test_the_hubs_refusal_is_explained(status, code, token, message, tmp_path, monkeypatch):
    class Refusal(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setenv("HF_TOKEN", token)
        try:
            with pytest.raises(ValueError, match=message) as raised:
                hub.require_access(settings.Settings("acme/llm", download_dir=str(tmp_path)))
        finally:
            server.shutdown()
    assert "hf_secret" not in str(raised.value)
