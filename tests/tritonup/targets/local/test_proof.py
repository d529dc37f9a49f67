"""The proof, on the real Triton, of good models that a made-up request does not suit."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.support.triton import free_ports
from tests.tritonup.check.support.build import write
from tests.tritonup.check.support.picky import PICKY
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.proof import ProofError, prove
from tritonup.repository import build_release
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = pytest.mark.integration


def test_a_waiver_a_failure_and_then_the_advised_samples(tmp_path):
    launch, said = Launch(free_ports()), []
    server, release = LocalServer(f"test-{launch.port}"), build_release(write(tmp_path, PICKY))
    try:
        server.deploy(replace(release, waived=release.selected), launch, said.append)
        assert "image was not tested, because `skipProof` names it" in said
        assert not [line for line in said if line.endswith("answers")]

        # The end of a waiver has the model tested, though it has not changed.
        with pytest.raises(DeployError) as raised:
            server.deploy(replace(release, waived=("image",)), launch, print, previous=launch)
        text = str(raised.value)
        assert text.startswith("2 models failed their test request: `json_text`, `top_eight`.")

        blanks = {file: blank for blank, file in re.findall(r"Save (.*) as (\S+),", text)}
        real = {"YOUR TEXT": '{\\"n\\": 3}', "[1.0]": '{"file": "x.npy"}'}
        for (file, blank), (old, new) in zip(blanks.items(), real.items(), strict=True):
            write(tmp_path, {file: blank.replace(old, new)})
        np.save(tmp_path / "top_eight/x.npy", np.arange(9))
        photo = {"inputs": {"x": {"file": "photo.png"}}, "outputs": {"y": 7}}
        write(tmp_path / "image", {"sample_request.json": json.dumps(photo)})
        with HttpClient(f"http://127.0.0.1:{launch.port}") as client:
            write(tmp_path / "image", {"photo.png": b"\x89PNG\r\n\0"})
            assert [a.response for a in prove(client, release)] == [
                f'{{"y": [{y}]}}' for y in (7.0, 3.0, 1.0)
            ]
            write(tmp_path / "image", {"photo.png": b"\x89PNG"})
            with pytest.raises(ProofError, match=r"`image` answered .*4.* expects 7"):
                prove(client, release)
            server.stop(drain=False)
            with pytest.raises(ProofError) as raised:
                prove(client, release)
        assert (raised.value.unasked, "sample" in str(raised.value)) == (
            ["json_text", "top_eight"],
            False,
        )
    finally:
        server.stop(drain=False)
        server.destroy()
