"""The real Triton as a judge: does it load these models?"""

import os
import re
import secrets
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.triton import free_ports, wait_for
from tests.tritonup.check.support.build import write
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local.runtime import ensure_runtime

_SECONDS = 120
_PYTHON_AND_ONNX = {"a/1/model.py": "", "b/1/model.onnx": ""}
_STUB_FAILED = re.compile(rb"Failed to preinitialize Python stub.*|terminate called after.*")


def _is_ensemble(folder):
    config = folder / "config.pbtxt"
    return config.is_file() and b"ensemble_scheduling" in config.read_bytes()


class Oracle:
    def __init__(self, workdir, seed=_PYTHON_AND_ONNX):
        self._workdir = Path(workdir)
        # This release only decides which backends are installed.
        release = build_release(write(self._workdir / "seed", seed))
        self._runtime = ensure_runtime(release, silent)
        self._models = self._workdir / "models"
        self._models.mkdir()
        self._null = self._workdir / "null.so"
        source = Path(__file__).with_name("null_backend.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self._null, source], check=True)
        self._memory = f"tritonup_oracle_{secrets.token_hex(4)}_"
        self._log = self._workdir / "triton.log"
        self._process = None

    def refusal(self, repository, *, python=False):
        """Why Triton refuses the repository, or None. `python` runs its real Python backend."""
        if not self._process:
            self._start()
        models = self._models
        shutil.copytree(repository, models, dirs_exist_ok=True, symlinks=True)
        # Ensembles last, so that a member's own reason comes first.
        folders = sorted(path for path in models.iterdir() if path.is_dir())
        names = [path.name for path in sorted(folders, key=_is_ensemble)]
        for name in () if python else names:
            # Triton looks for a backend in the model's own folder first.
            (models / name / "libtriton_python.so").symlink_to(self._null)
        try:
            return next(filter(None, map(self._load, names)), None)
        finally:
            self._clear(names)

    def _load(self, name):
        log_start = self._log.stat().st_size
        request = service_pb2.RepositoryModelLoadRequest(model_name=name)
        call = self._stub.RepositoryModelLoad.future(request, timeout=_SECONDS)
        while True:
            try:
                error = call.exception(timeout=0.1)
                break
            except grpc.FutureTimeoutError:
                # When its Python process does not start, Triton waits for it for ever.
                if failure := _STUB_FAILED.search(self._log.read_bytes(), log_start):
                    self.stop()
                    return failure[0].decode(errors="replace")
        assert not error or error.code() != grpc.StatusCode.DEADLINE_EXCEEDED, f"{name} hangs"
        if error and error.code() == grpc.StatusCode.UNAVAILABLE and not self._is_live():
            self.stop()
            return "Triton crashed."
        return error and error.details()

    def stop(self):
        if self._process:
            self._channel.close()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
        for region in Path("/dev/shm").glob(f"{self._memory}*"):
            region.unlink(missing_ok=True)

    def _clear(self, names):
        for name in names if self._process else ():
            request = service_pb2.RepositoryModelUnloadRequest(model_name=name)
            with suppress(grpc.RpcError):
                self._stub.RepositoryModelUnload(request, timeout=_SECONDS)
        self._empty()

    def _empty(self):
        shutil.rmtree(self._models)
        self._models.mkdir()

    def _start(self):
        port = free_ports()
        command = [
            self._runtime.executable,
            f"--model-repository={self._models}",
            f"--backend-directory={self._runtime.backends}",
            f"--backend-config=shm-region-prefix-name={self._memory}",
            "--model-control-mode=explicit",
            "--allow-http=false",
            # A deployment has these whenever one of its models asks.
            "--rate-limit=execution_count",
            "--cache-config=local,size=1048576",
            f"--cache-directory={self._runtime.executable.parents[1] / 'caches'}",
            *("--grpc-address=127.0.0.1", f"--grpc-port={port}"),
            *("--metrics-address=127.0.0.1", f"--metrics-port={port + 1}"),
        ]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env=self._runtime.process_env({"PYTHONDONTWRITEBYTECODE": "1"}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        options = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        wait_for(self._is_live)

    def _is_live(self):
        try:
            return self._stub.ServerLive(service_pb2.ServerLiveRequest(), timeout=30).live
        except grpc.RpcError:
            return False
