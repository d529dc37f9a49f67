"""The command for a GPU host, on the CPU, so that it is ready when a GPU is."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.environment import CHECKOUT

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

_SERVERS = ["mosec", "litserve"]
_LOOPS = ["transformers in a loop", "our engine in a loop"]
_RIVALS = {
    f"{task}, {length}, {against}": rivals
    for task in ("embedding", "classification")
    for length in ("short", "long")
    for against, rivals in (("peers", _SERVERS), ("loop", _LOOPS))
} | {"ResNet-50, mosec": ["mosec"], "Llama 3B, generate": ["generate"]}


def run(*words, status=0):
    command = [sys.executable, "-m", "benchmarks.gpu", *words]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        command, cwd=CHECKOUT, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("much_memory")
def test_a_rehearsal_compares_every_backend_and_task():
    table = run("correctness", "--rehearse", "--seconds=3000").stdout
    passed = {line.split()[1] for line in table.splitlines() if line.startswith("ok ")}
    assert passed >= {"pytorch", "onnxruntime", "vllm", "torch-export", "embedding", "reranking"}
    assert passed >= {"text-classification", "image-classification", "speech-to-text"}


@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("much_memory")
def test_a_rehearsal_measures_every_rival_of_every_row():
    table = run("speed", "--rehearse", "--seconds=3000").stdout
    rows = {row[:32].strip(): row[32:] for row in re.split(r"^ran +", table, flags=re.M)[1:]}
    assert rows.keys() == _RIVALS.keys()
    for subject, row in rows.items():
        assert re.match(r"\d+/s, p95 \d+ ms against \d+/s.*: \d+\.\d\d .*wrk \d+% busy", row)
        assert (
            re.findall(r"^ +(.+) \(1 x batch .*\): \d+/s.*answers", row, re.M) == _RIVALS[subject]
        )
        assert len(re.findall(r"profile of .*CPU \d+% busy", row)) == 2
        assert "Llama" in subject or re.search(r"batch [1-9].*, queue .*, compute \d", row)


def test_rows_that_the_time_does_not_allow_are_failures():
    table = run("images", "llama", "--rehearse", "--seconds=0", status=1).stdout
    assert re.findall(r"^FAILED +(.+?)  +no time was left", table, re.M) == [
        *("weights", "ResNet-50, mosec", "Llama 3B, generate")
    ]


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "add --rehearse"), (["fast"], "no part fast"), (["--kit", "README.md"], "is no kit")],
)
def test_it_says_why_it_cannot_start(words, said):
    assert said in run(*words, status=2).stderr
