"""`tritonup usage` on a stack without a gateway, whose OpenAI front does the counting."""

import json
import sys
from types import SimpleNamespace

import pytest

from tests.support.triton import free_ports
from tests.tritonup.openai.support import front
from tritonup.errors import UnsupportedError
from tritonup.ops.running import Running
from tritonup.ops.server import ServerAddress
from tritonup.stack import Stack
from tritonup_cli.usage import usage

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="The local target needs Linux."),
]


def test_a_lone_front_gives_its_own_counts_and_no_front_is_explained(tmp_path, monkeypatch, capsys):
    with front(tmp_path / "front", f"127.0.0.1:{free_ports()}", tmp_path / "none") as api:
        outputs = dict.fromkeys(("httpUrl", "grpcUrl", "metricsUrl"), api.url)
        monkeypatch.setattr(ServerAddress, "obstacle", lambda _: None)  # No Triton runs here.
        monkeypatch.setattr(Stack, "find", lambda _: SimpleNamespace(name="local"))
        monkeypatch.setattr(Running, "of", lambda stack: Running(stack, "local", outputs))
        with pytest.raises(UnsupportedError, match=r"no gateway.*config set openai true"):
            usage()

        outputs["openaiBaseUrl"] = f"{api.url}/v1"
        usage()
        assert capsys.readouterr().out.startswith("local: no requests since 20")
        assert api.post("/v1/embeddings").status_code == 400
        api.send("GET", "/v1/models")
        usage()
        assert "- - openai 1 1 0 0 0" in " ".join(capsys.readouterr().out.split())
        usage(as_json=True)
        report = json.loads(capsys.readouterr().out)
    assert [(row["key"], row["requests"]) for row in report["usage"]] == [(None, 1)]
    assert "no gateway" in report["notes"][0]
