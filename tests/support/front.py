"""A deployed OpenAI front: a model whose answer shows what served it, and steady calls to it."""

import os
import shlex
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support.environment import CHECKOUT
from tests.support.load import Traffic
from tests.support.triton import wait_for
from tests.tritonup.openai import clients
from tritonup.http_session import Session

ALIAS = "text-embedding-3-small"
_CONFIG = """
backend: "python"
max_batch_size: 8
input { name: "text" data_type: TYPE_STRING dims: 1 }
output { name: "embedding" data_type: TYPE_FP32 dims: 2 }
instance_group { kind: KIND_CPU count: 2 }
"""
_MODEL = """
import time

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [self._answer(pb.get_input_tensor_by_name(one, "text")) for one in requests]

    def _answer(self, tensor):
        texts = tensor.as_numpy().ravel()
        time.sleep(float(texts[0][5:]) if texts[0].startswith(b"wait ") else 0)
        return pb.InferenceResponse([pb.Tensor("embedding", np.float32([[MARK, 1]] * len(texts)))])
"""


def write_embedder(repository, name, mark):
    """Each vector starts with `mark`. The text `wait 3` takes three seconds."""
    (folder := Path(repository, name, "1")).mkdir(parents=True, exist_ok=True)
    (folder.parent / "config.pbtxt").write_text(_CONFIG)
    (folder / "model.py").write_text(_MODEL.replace("MARK", str(mark)))
    return folder


class Caller:
    def __init__(self, base_url, key=None, ca_cert=None):
        self.base_url, self._login = base_url, (key, ca_cert)

    @classmethod
    def of(cls, outputs):
        return cls(outputs["openaiBaseUrl"], outputs.get("apiKey"), outputs.get("caCert"))

    def session(self):
        return Session(self.base_url, *self._login)

    def post(self, route, headers=None, **body):
        with self.session() as session:
            return session.post(f"{self.base_url}/{route}", json=body, headers=headers, timeout=300)

    def mark(self, model=ALIAS, text="Hi", session=None):
        with self.session() as fresh:
            body = {"model": model, "input": text}
            answer = (session or fresh).post(f"{self.base_url}/embeddings", json=body, timeout=300)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"][0]["embedding"][0]

    def answers(self):
        try:
            return bool(self.mark())
        except (AssertionError, OSError):
            return False

    @contextmanager
    def under_load(self):
        """Two clients that keep their connection and one that does not. None tries again."""
        traffic, done = Traffic(), threading.Event()

        def work(keeps):
            with self.session() as session:
                while not done.wait(0.02):
                    try:
                        traffic.answers.append(self.mark(session=session if keeps else None))
                    except Exception as error:
                        traffic.failures.append(error)

        threads = [threading.Thread(target=work, args=[keeps]) for keeps in (True, True, False)]
        for thread in threads:
            thread.start()
        try:
            wait_for(lambda: traffic.answers or traffic.failures)
            yield traffic
            seen = len(traffic.answers)
            wait_for(lambda: len(traffic.answers) > seen + 10 or traffic.failures)
        finally:
            done.set()
            for thread in threads:
                thread.join()


def assert_the_example_runs(project, stack, *options):
    """examples/openai_script.py, unchanged, with only what `tritonup env` sets."""
    env = shlex.join(["tritonup", "env", "--stack", stack, *map(str, options)])
    script = CHECKOUT / "examples/openai_script.py"
    python = shlex.join(map(os.fspath, (clients.environment(clients.OPENAI), script)))
    # The check keeps the script from calling OpenAI itself if `env` should print nothing.
    command = f'eval "$({env})" && [ -n "$OPENAI_BASE_URL" ] && {python}'
    printed = project.run("bash", "-c", command, env={"no_proxy": "*", "NO_PROXY": "*"}).stdout
    assert "Paris" in printed.partition("Stream: ")[0]
    assert "Parsed: Ticket(topic=" in printed
    assert 0.6 < float(printed.rpartition("Similarity: ")[2]) < 0.95
