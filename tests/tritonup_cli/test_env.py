"""`tritonup env`, read by a real shell. tests/infra/test_openai_script.py has real stacks."""

import json
import ssl
import subprocess
from types import SimpleNamespace

import pytest
import typer
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from typer.testing import CliRunner

from provisioning.credentials import new_authority
from tritonup.front import trust
from tritonup.ops.running import Running
from tritonup_cli import env as command

URLS = {"httpUrl": "https://192.0.2.1:8000", "grpcUrl": "192.0.2.1:8001", "metricsUrl": "https://m"}
FRONT = {"openaiBaseUrl": "https://192.0.2.1:8000/v1"}
KEYS = {"apiKey": "own", "apiKeys": {"shop": "it's $(odd) `too`"}}


@pytest.fixture
def env(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a b's $HOME"))
    monkeypatch.setattr(command.Stack, "find", lambda _: SimpleNamespace(name="mine"))
    app = typer.Typer()
    app.command()(command.env)

    def run(target, outputs, *words):
        monkeypatch.setattr(Running, "of", lambda stack: Running(stack, target, outputs))
        return CliRunner().invoke(app, words)

    return run


def trusted(path):
    return set(ssl.create_default_context(cafile=path).get_ca_certs(binary_form=True))


def test_a_shell_gets_the_values_and_trusts_the_public_roots_and_the_stack(env):
    authority = new_authority().certificate
    outputs = URLS | FRONT | KEYS | {"caCert": authority}
    script = f"{env('ssh', outputs, '--key', 'shop').stdout}\nenv -0"
    listed = subprocess.check_output(["sh", "-c", script], text=True, timeout=60).split("\0")
    found = dict(line.split("=", 1) for line in listed if line)
    assert found["OPENAI_BASE_URL"] == FRONT["openaiBaseUrl"]
    assert found["OPENAI_API_KEY"] == KEYS["apiKeys"]["shop"]
    wanted = {*trusted(DEFAULT_CA_BUNDLE_PATH), ssl.PEM_cert_to_DER_cert(authority)}
    assert all(wanted <= trusted(found[name]) for name in trust.VARIABLES)


def test_a_companys_ca_stays_trusted_and_an_earlier_stacks_does_not(monkeypatch, tmp_path):
    company, earlier, now = (new_authority().certificate for _ in range(3))
    (tmp_path / "company.pem").write_bytes(f"\ufeff{company}".replace("\n", "\r\n").encode())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(trust.write_bundle(earlier)))
    found = trusted(trust.write_bundle(now))
    kept = [ssl.PEM_cert_to_DER_cert(one) in found for one in (company, earlier, now)]
    assert kept == [True, False, True]


def test_a_tunnel_needs_neither_key_nor_ca(env):
    outputs = URLS | FRONT | KEYS | {"caCert": "unused"}
    found = json.loads(env("ssh", outputs, "--tunnel", "9000", "--json").stdout)
    url = "http://localhost:9000/v1"
    assert found == {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "unused"}


@pytest.mark.parametrize(
    ("target", "outputs", "words", "said"),
    [
        ("ssh", URLS | KEYS, (), "pulumi config set openai true"),
        ("ssh", {}, (), "Run `pulumi up` first"),
        ("ssh", URLS | FRONT | KEYS, ("--key", "shoe"), "`shop`"),
        ("local", URLS | FRONT, ("--key", "shop"), "has no gateway"),
        ("sagemaker", {"endpointName": "one"}, (), "adapter"),
    ],
)
def test_it_says_why_not_and_has_eval_fail(env, target, outputs, words, said):
    result = env(target, outputs, *words)
    assert said in str(result.exception) and result.stdout == "false\n"
