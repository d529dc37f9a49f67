"""The guides on adding models, typed in as they stand, with the real models on the local stack."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import snapshot_download

from tests.docs.blocks import blocks
from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import free_ports

pytestmark = [
    pytest.mark.integration,
    pytest.mark.exhaustive,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def answer(printed):
    pairs = (line.partition(": ") for line in printed.splitlines())
    return {name: json.loads(tensor) for name, _, tensor in pairs}


def printed_call(said):
    [call] = [line for line in said.splitlines() if line.startswith("  tritonup infer")]
    return call


def on_a_terminal(project, *words):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as output:
        subprocess.run(words, cwd=project.path, env=project.env, stdout=output, check=True)
        return shown.read(4096).decode().splitlines()


def test_a_project_that_starts_from_one_model_serves_every_task(tmp_path):
    scratch = Project(tmp_path / "scratch")  # Its Pulumi backend serves the new project too.
    source = "sentence-transformers/all-MiniLM-L6-v2"
    first = scratch.tritonup("init", tmp_path / "project", "--model", source).stdout
    project = Project(tmp_path, scratch.env)
    project.configure("local", port=free_ports())
    download = snapshot_download(CLASSIFIER, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    sources = (download, "HuggingFaceTB/SmolLM2-135M-Instruct")
    said = [first, *(project.tritonup("add", one).stdout for one in sources)]
    try:
        with Terminal(tmp_path / "terminal", project.path, project.env) as terminal:
            reader = Reader("models", terminal)
            reader.read()
            vector, mood, chat = (terminal.run(printed_call(one)) for one in said)
            assert "Paris" in terminal.run("tritonup infer SmolLM2-135M-Instruct --sample")
            assert "write --file before it" in terminal.run("! tritonup infer resnet photo.png")
            both = terminal.run("! tritonup infer resnet --json --file __main__.py photo.png")
        shown = on_a_terminal(project, "tritonup", "infer", "resnet", "--sample")
    finally:
        project.destroy("local")
    assert len(answer(vector)["embedding"][0]) == 384
    assert answer(mood)["label"] == [["POSITIVE"]]
    assert "Paris" in chat
    [[penguins], [paris]] = answer(reader.printed("infer rank"))["score"]
    assert penguins > 0 > paris
    picture = answer(reader.printed("infer resnet"))
    assert sum(picture["probs"][0]) == pytest.approx(1, abs=1e-3)
    assert list(answer(reader.printed("infer whisper"))) == ["text"]
    refusal, failed, second = both.splitlines()
    assert (refusal.startswith("error: __main__.py: "), failed) == (True, "null")
    assert json.loads(second)["label"] == picture["label"]
    assert "probs: the highest 5 of 1,000" in shown
    assert len(shown) == 7


def test_the_python_guide(tmp_path):
    project = Project(tmp_path)
    shutil.rmtree(project.models)
    project.init_stack("local", port=free_ports(), models=None)
    page = (CHECKOUT / "docs/guides/python-models.md").read_text()
    [shown] = [block.text for block in blocks("", page) if block.language == "console"]
    try:
        with Terminal(tmp_path / "terminal", project.path, project.env) as terminal:
            assert Reader("python", terminal).read() == shown
            assert "This is not an image." in terminal.run("! tritonup infer colour words")
    finally:
        project.destroy("local")
