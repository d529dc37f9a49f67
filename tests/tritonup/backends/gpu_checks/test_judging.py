"""Each check passes on a sound GPU, and fails for its own fault while the others go on."""

import json
from collections import Counter

import numpy as np
import pytest

from benchmarks.gpu import memory
from benchmarks.gpu.checks import answers, metrics, out_of_memory
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.suite import run_checks
from benchmarks.gpu.checks.table import Check, NotRun
from benchmarks.gpu.memory import MIB, Card
from benchmarks.gpu.repository import COMPARED, NO_GPU_PATH, ON_CPU
from tests.tritonup.backends.gpu_checks.nvidia_smi import TOTAL, UUID
from tests.tritonup.backends.gpu_checks.support import gpu_metrics, unloadable_release
from tritonup.backends import PORTABLE
from tritonup.backends.served.engine.settings import BACKEND, TASKS
from tritonup.ops.figures import Reading
from tritonup.sizing.fit import predicted_bytes

CARD = Card("NVIDIA RTX 4000 Ada Generation", UUID, "580.105.08", TOTAL * MIB, 5000 * MIB)
NUMBERS = np.array([[0.0, 1], [2, 1]])  # Their spread is 1.
TORCH = "RuntimeError: CUDA out of memory. Tried to allocate 1048576.00 GiB. GPU 0 has a total"
ONNX = (
    "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while running "
    "Expand node. Status Message: bfc_arena.cc:376 void* BFCArena::AllocateRawInternal(size_t) "
    "Failed to allocate memory for requested buffer of size 1125899906842624"
)


def test_every_backend_and_task_is_compared_or_has_a_reason():
    assert {*COMPARED, *NO_GPU_PATH} >= {*PORTABLE, *TASKS} - {BACKEND}


@pytest.mark.parametrize(
    ("got", "expected", "passes"),
    [
        (NUMBERS + 0.04, NUMBERS, True),
        (NUMBERS + np.array([[0, 0], [0, 0.06]]), NUMBERS, False),
        (NUMBERS[::-1], NUMBERS, False),
        (NUMBERS * np.nan, NUMBERS, False),
        (NUMBERS, NUMBERS * np.nan, False),
        (NUMBERS[:1], NUMBERS, False),
        (np.ones((2, 2)), np.ones((2, 2)), False),
    ],
)
def test_numbers_must_be_close_to_ones_that_depend_on_the_input(got, expected, passes):
    assert answers.judge_numbers(got, expected, 0.05)[0] == passes


@pytest.mark.parametrize(
    ("got", "expected", "passes"),
    [("abcx", "abcd", True), ("abxx", "abcd", False), ("bbbb", "aaaa", False)],
)
def test_three_texts_in_four_must_be_the_same(got, expected, passes):
    assert answers.judge_texts(list(got), list(expected))[0] == passes


def test_one_text_for_every_recording_shows_nothing():
    with pytest.raises(NotRun):
        answers.judge_texts(["a"] * 4, ["a"] * 4)


@pytest.mark.parametrize(
    ("used", "ceiling", "passes"),
    [
        *((used, False, 800 <= used <= 1200) for used in (0, 799, 800, 1200, 1201)),
        *((used, True, 0 < used <= 1200) for used in (0, 100, 1200, 1201)),
    ],
)
def test_memory_must_be_within_a_fifth(used, ceiling, passes):
    assert memory.judge(used * MIB, 1000 * MIB, ceiling=ceiling)[0] == passes


@pytest.mark.parametrize(
    ("failure", "afterwards", "finding"),
    [
        (OSError(TORCH), NUMBERS, '"CUDA out of memory", and the next request works'),
        (OSError(ONNX), NUMBERS, 'size 1125899906842624", and the next request works'),
        (NUMBERS, NUMBERS, "it answered"),
        (OSError("Stub process 'pytorch_0_0' is not healthy."), NUMBERS, "does not say"),
        (OSError("CUDA error: an illegal memory access was encountered"), NUMBERS, "does not say"),
        (OSError(TORCH), OSError(TORCH), "failed too"),
        (OSError(TORCH), NUMBERS + 1, "another answer"),
    ],
)
def test_running_out_of_memory_must_be_told_and_got_over(failure, afterwards, finding):
    passed, said = out_of_memory.judge(NUMBERS, failure, afterwards)
    assert finding in said
    assert passed == finding.endswith("works")


@pytest.mark.parametrize(
    ("changed", "status", "dashboard"),
    [
        ({}, True, True),
        ({"utilization": 0}, False, True),
        ({"utilization": 37}, False, False),
        ({"utilization": "NaN"}, False, False),
        ({"used_mib": 2000}, False, True),
        ({"memory_used_bytes": None}, False, False),
        ({"memory_total_bytes": TOTAL * MIB % 2**32}, False, False),
        ({"memory_total_bytes": 0, "memory_used_bytes": 0}, False, False),
        ({"power_usage": None}, True, False),
    ],
)
def test_the_metrics_must_be_there_and_agree_with_nvidia_smi(changed, status, dashboard):
    scraped = gpu_metrics(**changed)
    assert metrics.judge_status(list(Reading.parse(scraped, 0).gpus), CARD)[0] == status
    assert metrics.judge_dashboard(metrics.panels(), scraped)[0] == dashboard


def test_the_metrics_of_another_card_or_under_other_names_do_not_count():
    gpus = list(Reading.parse(gpu_metrics(), 0).gpus)
    assert not metrics.judge_status(gpus, CARD._replace(uuid="GPU-other"))[0]
    assert not metrics.judge_dashboard(metrics.panels(), gpu_metrics().replace("uuid", "id"))[0]
    assert not metrics.judge_dashboard([], gpu_metrics())[0]


def test_a_row_is_one_line_that_keeps_both_ends_of_a_long_error():
    row = str(Check("pytorch answers", "first\n" + "frame\n" * 500 + "last", False))
    assert row.split()[:4] == ["FAILED", "pytorch", "answers", "first"]
    assert row.endswith("last") and "\n" not in row and len(row) < 500


class Server:
    """A GPU that is sound until a test changes it."""

    def __init__(self, release, predicted):
        self.release, self.used = release, Counter(predicted)
        self.kinds, self.log, self.scraped, self.dead, self.offset = {}, "", gpu_metrics(), (), {}

    def infer(self, model, inputs):
        if model in self.dead:
            raise OSError(f"Request for unknown model: '{model}' is not found")
        rows = next(iter(inputs.values()))
        if rows.shape[1] > 1000 or ("wide" in model and len(rows.flat[0]) > 20_000):
            raise OSError(TORCH)
        numbers = np.arange(len(rows))[:, None] + self.offset.get(model, 0)
        if model == "vllm" + ON_CPU:
            return {"logprobs": np.array([[-len(prompt)] for prompt in rows.flat])}
        return {"embedding" if "wide" in model else "output": numbers}

    def generate(self, model, body):
        if len(body["text_input"]) > 5000:
            raise OSError(TORCH)
        (token,) = json.loads(body["sampling_parameters"])["allowed_token_ids"]
        return {"logprobs": json.dumps([{token: {"logprob": -len(body["text_input"])}}])}

    def python(self, _):
        processes = [[f"/models/{m}/1/model.py", str(n // MIB)] for m, n in self.used.items() if n]
        card = f"{CARD.name}, {UUID}, {CARD.driver}, {TOTAL}, 5000"
        return json.dumps({"card": card, "processes": processes, "most_of_ram": 2**34})

    def rows(self, **changed):
        parts = {"infer": self.infer, "generate": self.generate, "python": self.python}
        parts["config"] = lambda m: {"instance_group": [{"kind": self.kinds.get(m, "KIND_GPU")}]}
        parts["status"] = lambda: list(Reading.parse(self.scraped, 0).gpus)
        parts |= {"metrics": lambda: self.scraped, "log": lambda: self.log}
        checks = run_checks(Deployment(self.release, **parts | changed))
        return {check.subject: check for check in checks if check.subject != "scikit-learn answers"}


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    release = unloadable_release(tmp_path_factory.mktemp("models"))
    return release, predicted_bytes(release, TOTAL * MIB)


@pytest.fixture
def server(planned, monkeypatch):
    monkeypatch.setattr(memory, "predicted_bytes", lambda *_: planned[1])  # It takes a while.
    monkeypatch.setattr(answers, "_FULL", 4)
    return Server(*planned)


def not_passed(rows):
    return {subject: row.passed for subject, row in rows.items() if not row.passed}


def test_a_sound_gpu_passes_every_check(server):
    rows = server.rows()
    assert not_passed(rows) == {}
    assert len(rows) == 1 + 2 * len(COMPARED) + 2 + len(out_of_memory.MODELS)


def test_each_fault_fails_its_own_rows_and_no_other(server):
    server.dead, server.offset = ["reranking"], {"embedding": 1}
    server.used["text-classification"] *= 2
    server.used["image-classification"] = 0
    server.scraped = ""
    server.log = '] "DCGM unable to start: GPU metrics will not be available"\n'
    rows = server.rows()
    failed = ["reranking answers", "reranking memory", "embedding answers", "status", "dashboard"]
    failed += ["text-classification memory", "image-classification memory"]
    assert not_passed(rows) == dict.fromkeys(failed, False)
    assert "DCGM unable to start" in rows["status"].finding


def test_a_model_that_fell_back_to_the_cpu_fails_though_its_answers_are_right(server):
    server.kinds["pytorch"] = "KIND_CPU"
    server.log = '] "onnxruntime asks for a GPU but runs on the CPU. Install onnxruntime-gpu."'
    verdicts = {"answers": False, "out of memory": None, "memory": None}
    assert not_passed(server.rows()) == {
        f"{model} {check}": verdict
        for model in ("pytorch", "onnxruntime")
        for check, verdict in verdicts.items()
    }


def test_what_a_target_cannot_show_is_not_run(server):
    rows = server.rows(python=None, native=["vllm"], absent={"reranking": "It is left out."})
    unseen = ["the GPU", "vllm out of memory", "reranking answers"]
    assert not_passed(rows) == dict.fromkeys([*unseen, *(f"{m} memory" for m in COMPARED)])


def test_a_rehearsal_passes_nothing_that_needs_a_gpu(server):
    unseen = ["the GPU", "status", "dashboard", *(f"{model} memory" for model in COMPARED)]
    assert not_passed(server.rows(rehearsal=True)) == dict.fromkeys(unseen)


def test_vllm_itself_must_fill_its_share_and_the_portable_engine_need_not(server):
    server.used["vllm"] //= 2
    assert server.rows()["vllm memory"].passed
    assert server.rows(native=["vllm"])["vllm memory"].passed is False


def test_the_models_fit_the_smallest_droplet_with_room_for_the_wide_one(planned):
    release, predicted = planned
    shares = json.loads(next(f.source for f in release["vllm"].files if f.path == "1/model.json"))
    assert 0 < shares["gpu_memory_utilization"] < 0.25
    assert sum(predicted.values()) < (TOTAL - 2000) * MIB
