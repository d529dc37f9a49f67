"""Our models on a local stack of their own, deployed by `pulumi up`."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.endpoint import Endpoint
from benchmarks.workloads import reviews, stories
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import free_ports
from tests.tritonup.backends.support.environment import python_for
from tritonup.rollout.control import GrpcControl
from tritonup.targets.local.server import LocalServer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMOLLMS = {"smollm32": {"dtype": "float32"}, "forgetful": {"enable_prefix_caching": False}}
_ADDED = {"embed": MINILM, "rerank": RERANKER}


@dataclass(frozen=True)
class Ours:
    project: Project
    outputs: Mapping[str, Any]

    def sentiment(self, model: str = "sentiment", texts: list[str] | None = None) -> Endpoint:
        return self.endpoint(model, text=texts or reviews())

    def endpoint(self, model: str, **columns: Sequence[str]) -> Endpoint:
        """A request for each row of these texts."""
        bodies = [
            {
                "inputs": [
                    {"name": name, "datatype": "BYTES", "shape": [1, 1], "data": [text]}
                    for name, text in zip(columns, row, strict=True)
                ]
            }
            for row in zip(*columns.values(), strict=True)
        ]
        return Endpoint(self.outputs, f"/v2/models/{model}/infer", bodies)

    def smollm(self, model: str = "smollm", prompts: Sequence[tuple[str, int]] = ()) -> Endpoint:
        bodies = [
            {
                "text_input": prompt,
                "exclude_input_in_output": True,
                "return_num_output_tokens": True,
                "parameters": {"max_tokens": tokens, "ignore_eos": True, "temperature": 0},
            }
            for prompt, tokens in prompts or stories()
        ]
        return Endpoint(self.outputs, f"/v2/models/{model}/generate", bodies)

    @property
    def server(self) -> LocalServer:
        return LocalServer(Path(self.outputs["logFile"]).parent.name)

    @property
    def python(self) -> Path:
        """That of the portable engine."""
        return python_for(self.project.models, ["smollm"])

    def control(self) -> GrpcControl:
        return GrpcControl(self.outputs["grpcUrl"], load_seconds=300)


def probabilities(endpoint: Endpoint, count: int = 64) -> Any:
    """What a sentiment server, ours or a peer's, says of the first texts."""
    answers = endpoint.answers(count)
    return np.array([one.get("probs") or one["outputs"][0]["data"] for one in answers])


@contextmanager
def deployed(models: Collection[str]) -> Iterator[Ours]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        os.environ["XDG_STATE_HOME"] = project.env["XDG_STATE_HOME"]
        _copy_without_batching(project.models)
        _copy_released(project.models)
        _copy_smollms(project.models)
        for name in _ADDED.keys() & models:
            project.tritonup("add", _ADDED[name], "--name", name)
        project.init_stack(
            "local", port=free_ports(), models=sorted(models), openai=None, modelAliases=None
        )
        try:
            project.up("local")
            yield Ours(project, project.outputs("local"))
        finally:
            project.destroy("local")


def _copy_without_batching(repository: Path) -> None:
    config = shutil.copytree(repository / "sentiment", repository / "unbatched") / "config.pbtxt"
    text = config.read_text().replace('"sentiment', '"unbatched')
    config.write_text(text.replace("dynamic_batching { }", ""))


def _copy_smollms(repository: Path) -> None:
    for name, settings in _SMOLLMS.items():
        copy = shutil.copytree(repository / "smollm", repository / name)
        config, engine = copy / "config.pbtxt", copy / "1/model.json"
        config.write_text(config.read_text().replace('"smollm"', f'"{name}"'))
        engine.write_text(json.dumps(json.loads(engine.read_text()) | settings))


def _copy_released(repository: Path) -> None:
    for source in (CHECKOUT / "tests/support/old_sentiment").iterdir():
        copy = shutil.copytree(source, repository / source.name.replace("sentiment", "released"))
        text = (source / "config.pbtxt").read_text().replace('"sentiment', '"released')
        Path(copy, "config.pbtxt").write_text(text)
