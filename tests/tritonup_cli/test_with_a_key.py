"""A teammate with a URL and a key and no project: through nginx, to the front and to Triton."""

import json
import os
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from provisioning import credentials
from tests.support import nvidia_vllm as nv
from tests.support.environment import BIN
from tests.support.gateway import LoopbackGateway
from tests.support.triton import free_ports, wait_for, write_scale_model
from tests.tritonup.openai.support import HELLO, front
from tritonup.monitoring import usage
from tritonup.monitoring.usage import Row
from tritonup.ops.server import ServerAddress, reading

pytestmark = pytest.mark.integration
CHAT = "POST /v1/chat/completions"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    write_scale_model(models := folder / "models")
    chat, port = nv.write_model(models), free_ports()
    with nv.serve(models) as served:
        triton = int(served.http_url.rpartition(":")[2])
        with LoopbackGateway(triton, port, models=models) as gateway:
            gateway.switch({"sam": None, "web": None, "slow": 20})

            def start(name):
                more = ["--usage-log", gateway.front_log]
                return front(folder / name, served.grpc_url, models, port=port, more=more)

            with start("first") as first:
                yield SimpleNamespace(gateway=gateway, chat=chat, front=first, start=start)


@pytest.fixture
def infer(site, tmp_path):
    def run(*words, url=site.gateway.outputs["httpUrl"], code=0, **variables):
        usual = {
            "TRITONUP_API_KEY": site.gateway.keys["sam"],
            "SSL_CERT_FILE": site.gateway.ca_file,
        }
        given = {name: str(value) for name, value in (usual | variables).items() if value}
        done = subprocess.run(
            [BIN / "tritonup", "infer", "--url", url, *words],
            env={"PATH": os.defpath, "HOME": str(tmp_path), "COLUMNS": "200"} | given,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
        )
        said = done.stdout + done.stderr
        assert done.returncode == code and "Traceback" not in said, said
        assert not any(key in said for key in site.gateway.keys.values())
        return said

    return run


def rows(gateway, key):
    with reading(ServerAddress.from_outputs(gateway.outputs)) as reader:
        found, fresh = usage.read(reader)
    assert fresh and found.since
    return [row for row in found.rows if row.key == key]


def test_the_key_and_the_ca_may_be_files_as_powershell_saves_them(site, infer, tmp_path):
    for name, text in (("key", f"{site.gateway.keys['sam']}\n"), ("ca", site.gateway.spec.ca_cert)):
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    files = ("--key-file", "key", "--ca-file", "ca")
    assert infer("scale", "4", *files, TRITONUP_API_KEY="wrong", SSL_CERT_FILE="") == "y: [8.0]\n"


def test_chat_takes_its_template_from_the_server_and_works_after_tritonup_env(site, infer):
    url = f"{site.gateway.outputs['httpUrl']}/v1"
    openai = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": site.gateway.keys["sam"]}
    said = infer("chat", "Hi", "--system", "Be brief.", url=url, TRITONUP_API_KEY="", **openai)
    assert said == "Hello!\n"
    assert site.chat.calls[-1].prompt == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )


def test_what_a_teammate_gets_wrong_is_named(site, infer):
    other = {"OPENAI_BASE_URL": "https://other.invalid/v1", "OPENAI_API_KEY": "sk-for-openai"}
    assert "needs a key" in infer("scale", "4", code=1, TRITONUP_API_KEY="", **other)
    wrong = credentials.new_api_key()
    assert "refuses this key" in infer("scale", "4", code=1, TRITONUP_API_KEY=wrong)
    assert "--ca-file or SSL_CERT_FILE" in infer("scale", "4", code=1, SSL_CERT_FILE="")
    assert "Did you mean `scale`?" in infer("scal", "4", code=1)


@pytest.mark.exhaustive
def test_chat_without_the_front_says_what_to_name(site, infer, tmp_path):
    site.gateway.switch(front=False)
    try:
        assert "--chat-template" in infer("chat", "Hi", "--chat", code=1)
        (tmp_path / "own.jinja").write_text("Q: {{ messages[0].content }}")
        infer("chat", "Hi", "--chat-template", "own.jinja")
        assert site.chat.calls[-1].prompt == "Q: Hi"
    finally:
        site.gateway.switch(front=True)


@pytest.mark.exhaustive
def test_a_file_of_rows_gets_through_a_keys_limit(site, infer, tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{number}\n" for number in range(26)))
    words = ("scale", "--input", "in.txt", "--output", "out.jsonl", "--patience", "10")
    assert "Wrote 26 rows" in infer(*words, TRITONUP_API_KEY=site.gateway.keys["slow"])
    [row] = rows(site.gateway, "slow")
    assert row.limited and row.requests - row.limited <= 28


def test_streams_flow_and_counts_outlive_the_front_that_made_them(site):
    gateway, asked = site.gateway, {"model": "chat", "messages": HELLO}
    site.chat.answer("Hel", nv.Stall(), "lo", once=True)
    with closing(gateway.link()) as link, site.start("second") as second:
        link.request(*CHAT.split(), json.dumps(asked | {"stream": True}), gateway.bearer("web"))
        response = link.getresponse()
        while b"Hel" not in (line := response.readline()):
            assert line
        wait_for(lambda: site.chat.calls[-1].outcome == "stalled")
        second.process.terminate()
        site.chat.resume()
        assert b"[DONE]" in response.read()
        second.process.wait(60)
    told = json.loads(gateway.call(CHAT, "web", body=json.dumps(asked)).text)["usage"]
    assert gateway.call(CHAT, "web", body=json.dumps(asked | {"model": "typo"})).status == 404
    assert gateway.call(CHAT, "web", body=b" " * (9 << 20)).status == 413
    assert gateway.call("GET /v1/models", "web").status == 200
    for route in ("infer", "generate", "generate_stream"):
        assert gateway.call(f"POST /v2/models/typo/{route}", "web", body="{}").status >= 400
    assert gateway.call("POST /v2/models/scale/generate", "web", body='{"x": 1}').status == 200
    tokens = 2 * told["prompt_tokens"], told["completion_tokens"] + 3
    assert rows(gateway, "web") == [
        Row("web", None, "http", 3, 3, 0, None, None),
        Row("web", None, "openai", 2, 2, 0, 0, 0),
        Row("web", "chat", "openai", 2, 0, 0, *tokens),
        Row("web", "scale", "http", 1, 0, 0, None, None),
    ]

    alone = ServerAddress(site.front.url, "", "", openai_url=f"{site.front.url}/v1")
    with reading(alone) as reader:
        own, _ = usage.read(reader)
    assert own.since and [row.requests for row in own.rows if row.model == "chat"] == [1]
