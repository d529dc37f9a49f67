"""What `infer --url` refuses before it sends anything."""

import pytest
import typer

from tritonup.errors import TritonupError
from tritonup_cli.inference import by_url

KEY = f"tritonup_{'5e' * 32}"
URL = "https://gpu.invalid:8000"


@pytest.fixture(autouse=True)
def nothing_is_sent(monkeypatch):
    monkeypatch.setattr(by_url, "HttpClient", Reached.raise_with)
    monkeypatch.setenv("TRITONUP_API_KEY", KEY)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)


class Reached(Exception):
    @classmethod
    def raise_with(cls, url, *, api_key, ca_cert):
        raise cls(url, api_key)


def outcome(url=URL, key_file=None, ca_file=None):
    with (
        pytest.raises((Reached, TritonupError, typer.BadParameter)) as raised,
        by_url.connected(url, "model", key_file, ca_file),
    ):
        pass
    assert isinstance(raised.value, Reached) or KEY not in str(raised.value)
    return raised.value


@pytest.mark.parametrize("url", [URL, f" {URL}/v1/ ", f"{URL}/v2", "GPU.invalid:8000"])
def test_either_output_names_the_server(url):
    assert outcome(url).args == (URL, KEY)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://gpu.invalid:8000", "in the clear"),
        (f"https://sam:{KEY}@gpu.invalid", "no login"),
        (f"{URL}?key={KEY}", "no query"),
        *((url, "an address such as") for url in ("", "ftp://a", "https://[", "a:b", "a b")),
    ],
)
def test_a_url_that_is_wrong_or_would_show_the_key_is_refused(url, cause):
    assert cause in str(outcome(url))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "must hold one key"),
        (f'"{KEY}"'.encode(), "not even quotes"),
        (f"{KEY}\n{KEY}".encode(), "must hold one key"),
        (b"[secret]\n", "--show-secrets"),
        (b"\xff\xfe\x00", "not text"),
        pytest.param(b"a" * (5 << 20), "too large", id="large"),
    ],
)
def test_a_file_without_one_key_is_refused(tmp_path, content, cause):
    (tmp_path / "key").write_bytes(content)
    assert cause in str(outcome(key_file=tmp_path / "key"))


def test_a_missing_file_or_a_key_in_the_cas_place_is_named(tmp_path):
    assert "no such file" in str(outcome(key_file=tmp_path / KEY))
    (tmp_path / "ca").write_text(KEY)
    assert "holds no certificate" in str(outcome(ca_file=tmp_path / "ca"))
