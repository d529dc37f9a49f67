"""The backends' code for a GPU in the real Triton, on a pretended GPU that fills up and faults."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.environment import CHECKOUT
from tests.support.triton import serve, wait_for, write_onnx_model
from tests.tritonup.backends.engine.support import REQUIREMENTS, SPEECH, run_script, write_model
from tests.tritonup.backends.support.calls import floats, generate, infer, strings
from tritonup.add.config import Tensor, write_config
from tritonup.add.samples import sample_request

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def pretend(folder, backend, spare=2**40):
    """`spare` is the bytes that are free once the model has loaded."""
    shutil.copy(Path(__file__).with_name("gpu_model.py"), folder / "1/model.py")
    asked = {"backend": backend, "spare": spare, "checkout": str(CHECKOUT)}
    (folder / "1/pretend.json").write_text(json.dumps(asked))
    config = folder / "config.pbtxt"
    named = "tritonup" if backend == "engine" else backend
    config.write_text(config.read_text().replace(f'"{named}"', '"python"'))
    (folder / "requirements.txt").write_text("\n".join([*REQUIREMENTS, "onnxruntime"]))


def write_lookup(folder, backend, file, output):
    (folder / "1").mkdir(parents=True)
    shutil.copy(file, folder / "1")
    tensors = [Tensor("x", "TYPE_FP32", [-1])], [Tensor(output, "TYPE_FP32", [1])]
    (folder / "config.pbtxt").write_bytes(write_config("python", *tensors))
    (folder / "1/model.json").write_text(json.dumps({"task": "torch-export", "model": file.name}))
    pretend(folder, backend, 100_000)


def write_llama(folder, files):
    shutil.copytree(files / "llama", folder / "1/weights")
    (folder / "config.pbtxt").write_bytes(write_config("vllm"))
    (folder / "1/model.json").write_text(json.dumps({"model": "weights"}))
    pretend(folder, "vllm", 3_000_000)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    files = tmp_path_factory.mktemp("weights")
    return files, run_script("gpu_weights", files)


@pytest.fixture(scope="module")
def served(tmp_path_factory, written):
    files, models = written[0], tmp_path_factory.mktemp("models")
    write_lookup(models / "script", "pytorch", files / "model.pt", "y")
    write_lookup(models / "exported", "engine", files / "model.pt2", "output")
    write_onnx_model(models / "onnx")
    pretend(models / "onnx", "onnxruntime")
    pretend(write_model(models, "embedding", "embedding", MINILM), "engine", 1_000_000)
    write_llama(models / "llama", files)
    pretend(write_model(models, "whisper", "speech-to-text", "openai/whisper-tiny"), "engine")
    (models / "whisper/sample_request.json").write_bytes(sample_request(["audio"]))
    with serve(models) as server:
        yield server


def has_process(served, model):
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            words = cmdline.read_text().split("\0")
            if f"{served.log.parent}/live/{model}/1/model.py" in words[1:2]:
                return True
    return False


@pytest.mark.parametrize("model", ["script", "exported"])
def test_a_full_gpu_fails_one_request_and_a_fault_ends_the_process(served, model):
    def ask(*x):
        answer = infer(served, model, {"x": floats(x)})
        return answer if isinstance(answer, str) else next(iter(answer.values()))

    assert ask(3, 1) == [30]
    assert "ran out of memory, even for this request alone" in ask(*[1] * 1000)
    assert ask(4, 1) == [40]
    assert f"{model} can no longer" not in served.log.read_text()
    assert has_process(served, model)
    assert isinstance(ask(10, 1), str)
    wait_for(lambda: not has_process(served, model), 30)
    assert f"{model} can no longer use the GPU" in served.log.read_text()


def test_onnx_runtime_never_moves_to_the_cpu_and_a_fault_ends_its_process(served):
    def ask(x):
        return infer(served, "onnx", {"x": floats([x])})

    assert "CUDNN failure" in ask(5000)
    assert "ran out of memory, even for this request alone" in ask(2)
    assert ask(3) == {"y": [-3]}
    assert "onnx can no longer" not in served.log.read_text()
    assert has_process(served, "onnx")
    assert "illegal memory access" in ask(700)
    wait_for(lambda: not has_process(served, "onnx"), 30)


def test_a_text_that_does_not_fit_fails_and_the_next_is_served(served):
    def ask(*texts):
        return infer(served, "embedding", {"text": strings([[text] for text in texts])})

    assert "Row 2 of 2: The GPU ran out of memory" in ask("A cat.", "word " * 300)
    assert len(ask(*["A cat sat on the mat."] * 40)["embedding"]) == 40


def test_speech_runs_in_half_precision_and_an_overflow_is_no_answer(served, written):
    answer = infer(served, "whisper", {"audio": strings([[SPEECH.read_bytes()]])})
    assert b"to the market" in answer["text"][0][0]
    _, (usual, overflowing) = written
    assert len(usual) > 9 and "Error" not in usual
    assert "not a finite number" in overflowing


def test_a_prompt_that_does_not_fit_fails_and_the_next_is_served(served):
    def ask(prompt):
        return generate(served, "llama", prompt, parameters={"max_tokens": 3, "temperature": 0})

    first = ask("Once upon")["text_output"]
    assert "ran out of memory" in ask("word " * 1900)["error"]
    assert ask("Once upon")["text_output"] == first != ""
    assert "llama can no longer" not in served.log.read_text()
