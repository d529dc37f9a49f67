"""The check for a GPU host, on the CPU, so that it is ready when a GPU is."""

import subprocess
import sys

import pytest

from tests.support.environment import CHECKOUT

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]


def test_a_rehearsal_compares_every_backend_and_task():
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok ")}
    assert passed >= {"pytorch", "onnxruntime", "vllm", "torch-export", "embedding", "reranking"}
    assert passed >= {"text-classification", "image-classification", "speech-to-text"}
