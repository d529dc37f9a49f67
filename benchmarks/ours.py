"""The example models on a local stack of their own, deployed by `pulumi up`."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.endpoint import Endpoint
from benchmarks.workloads import reviews, stories
from tests.support.project import Project
from tests.support.triton import free_ports
from tritonup.rollout.control import GrpcControl
from tritonup.targets.local.server import LocalServer


@dataclass(frozen=True)
class Ours:
    project: Project
    outputs: Mapping[str, Any]

    def sentiment(self, model: str = "sentiment", texts: list[str] | None = None) -> Endpoint:
        bodies = [
            {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]}
            for text in texts or reviews()
        ]
        return Endpoint(self.outputs, f"/v2/models/{model}/infer", bodies)

    def smollm(self) -> Endpoint:
        bodies = [
            {
                "text_input": prompt,
                "exclude_input_in_output": True,
                "return_num_output_tokens": True,
                "parameters": {"max_tokens": tokens, "ignore_eos": True, "temperature": 0},
            }
            for prompt, tokens in stories()
        ]
        return Endpoint(self.outputs, "/v2/models/smollm/generate", bodies)

    @property
    def server(self) -> LocalServer:
        return LocalServer(Path(self.outputs["logFile"]).parent.name)

    def control(self) -> GrpcControl:
        return GrpcControl(self.outputs["grpcUrl"], load_seconds=300)


def probabilities(endpoint: Endpoint, count: int = 64) -> Any:
    """What a sentiment server, ours or a peer's, says of the first texts."""
    answers = endpoint.answers(count)
    return np.array([one.get("probs") or one["outputs"][0]["data"] for one in answers])


def require_close(name: str, got: Any, expected: Any, tolerance: float) -> float:
    """The largest difference. Beyond the tolerance, there is no point in a race."""
    if not (apart := float(np.abs(np.asarray(got) - expected).max())) <= tolerance:
        raise SystemExit(f"The answers of {name} differ from ours by {apart:.3g}.")
    return apart


@contextmanager
def deployed() -> Iterator[Ours]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        os.environ["XDG_STATE_HOME"] = project.env["XDG_STATE_HOME"]
        _copy_without_batching(project.models)
        models = ["sentiment", "smollm", "unbatched"]
        project.init_stack("local", port=free_ports(), models=models)
        try:
            project.up("local")
            yield Ours(project, project.outputs("local"))
        finally:
            project.destroy("local")


def _copy_without_batching(repository: Path) -> None:
    for source in list(repository.glob("sentiment*")):
        copy = shutil.copytree(source, repository / source.name.replace("sentiment", "unbatched"))
        text = (source / "config.pbtxt").read_text().replace('"sentiment', '"unbatched')
        Path(copy, "config.pbtxt").write_text(re.sub(r"(?ms)^dynamic_batching \{.*?\}", "", text))
