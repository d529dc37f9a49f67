"""The front as a server gets it."""

import ast
import re
import socket
import subprocess
import sys

import pytest

from tests.support.triton import wait_for
from tests.tritonup.openai.support import Api
from tritonup.errors import SettingsError
from tritonup.openai import shipping
from tritonup.openai.settings import FrontSettings, SettingsFile

# What a listed package brings.
_BROUGHT = {"google", "grpc", "pydantic_core"}


def imports(source):
    for node in ast.walk(ast.parse(source, feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)


def test_it_imports_only_what_is_shipped_or_required():
    files = shipping.files()
    packages = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in shipping.REQUIREMENTS}
    for path, source in files.items():
        for module, name in imports(source):
            place, top = module.replace(".", "/"), module.partition(".")[0]
            shipped = f"{place}.py" in files or f"{place}/{name}.py" in files
            assert shipped or top in packages | _BROUGHT | sys.stdlib_module_names, (path, module)


def test_the_digest_follows_the_requirements(monkeypatch):
    before = shipping.digest()
    monkeypatch.setattr(shipping, "REQUIREMENTS", shipping.REQUIREMENTS[1:])
    assert shipping.digest() != before


def test_settings_are_read_as_they_were_written(tmp_path):
    settings = FrontSettings(aliases={'a"é': "b"}, max_requests=3)
    (tmp_path / "a.json").write_bytes(b"\xef\xbb\xbf" + settings.to_file())
    assert SettingsFile(tmp_path / "a.json").current() == settings
    assert FrontSettings().to_file() == b"{}\n"


@pytest.mark.parametrize("content", ["", "[]", '{"alias": {}}', '{"maxRequests": 0}', None])
def test_bad_settings_are_refused_with_the_files_name(tmp_path, content):
    if content is not None:
        (tmp_path / "a.json").write_text(content)
    with pytest.raises(SettingsError, match=r"a\.json"):
        SettingsFile(tmp_path / "a.json")


@pytest.mark.integration
def test_it_starts_before_triton_on_an_inherited_socket_and_leaves_at_once_when_idle(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "a.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as triton:
        triton.bind(("127.0.0.1", 0))
        command = [sys.executable, "-m", "tritonup.openai", "--fd", str(listener.fileno())]
        command += ["--triton", f"127.0.0.1:{triton.getsockname()[1]}", "--repository", tmp_path]
        command += ["--settings", tmp_path / "a.json"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                api = Api(f"http://127.0.0.1:{listener.getsockname()[1]}")
                api.session.headers["Connection"] = "close"
                assert api.try_chat("m").status_code == 503
                assert api.send("GET", "/v1/models").status_code == 503
                process.terminate()
                wait_for(lambda: process.poll() == 0, 5)
            finally:
                process.kill()
