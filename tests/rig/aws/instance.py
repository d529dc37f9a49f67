"""An endpoint's instance: the real Triton, started as AWS's image starts it.

Its SageMaker front end binds every address, so it has a network of its own. The only other things
in that network are the stand-ins for AWS's API and for the Hub.
"""

import ctypes
import http.client
import itertools
import os
import re
import shutil
import socket
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig import hub
from tests.rig.cache import HOST_PATH
from tests.support.environment import CHECKOUT
from tritonup import backends
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter
from tritonup.targets.local.wheel import ensure_triton

SAGEMAKER_PORT, HTTP_PORT, _HUB_PORT = 8080, 8000, 81
_CLONE_NEWNET = 0x40000000
_NAMESPACES = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")


class NotStarted(Exception):
    """The text is SageMaker's `FailureReason`."""


class Instance:
    def __init__(self, folder: Path, image: str, environment: dict[str, str]):
        self.folder, self.image, self.environment = folder, image, environment
        self.log = folder / "log"
        self.multi_model = environment.get("SAGEMAKER_MULTI_MODEL") == "true"
        self.repository = folder / "ml/model"
        self._process = self._hub = None
        for name in ("ml/model", "backends", "lib", "tmp", "home"):
            (folder / name).mkdir(parents=True)
        self.log.touch()

    def unpack(self, stream, destination: Path) -> None:
        with tarfile.open(fileobj=stream, mode="r|gz") as archive:
            for member in archive:
                if member.isfile():  # Neither links nor empty folders are sure to survive.
                    # By hand, since the `tarfile` of Debian 12's Python has no safe filter.
                    path = destination / member.name
                    assert path.resolve().is_relative_to(destination.resolve()), member.name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(archive.extractfile(member), file)
                    path.chmod(member.mode & 0o755 | 0o600)
        if not _runs_activate(self.image):
            for script in destination.glob("*/*/bin/activate"):
                shutil.copyfile(Path(__file__).with_name("instance_activate.sh"), script)
        if any(destination.glob("*/*/*.pt")):
            self._add_native("pytorch", _with_torch())
        if any(destination.glob("*/*/*.onnx")):
            self._add_native("onnxruntime", _with(*backends.PORTABLE["onnxruntime"].requirements))

    def start(self, serve_api) -> None:
        """`serve_api(socket)` answers AWS's API on a socket in the instance's network."""
        interpreter = find_interpreter(silent)
        triton = ensure_triton(interpreter, silent)
        has_vllm = "vllm" in self.image
        if has_vllm:
            backends.install("vllm", self.folder / "backends")
        (self.folder / "backends/python").symlink_to(triton.python_backend)
        library = f"libpython{interpreter.version}.so.1.0"
        (self.folder / "lib" / library).symlink_to(interpreter.library_dir / library)
        arguments = [*self._arguments(), f"--cache-directory={triton.executable.parents[1]}/caches"]
        environment = {
            "PATH": f"{_with_torch() if has_vllm else _with()}/bin:{HOST_PATH}",
            "LD_LIBRARY_PATH": str(self.folder / "lib"),
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "HF_ENDPOINT": f"http://127.0.0.1:{_HUB_PORT}",
            "AWS_ENDPOINT_URL": "http://127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **{name: self._in_container(value) for name, value in self.environment.items()},
        }
        script = Path(__file__).with_name("instance.sh")
        self._process = subprocess.Popen(
            [*_NAMESPACES, "bash", script, self.folder, triton.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        if self._process.stdout.readline() != b"ready\n":
            raise NotStarted("The stand-in needs root on Linux to start an instance.")
        with self._socket() as listener:
            listener.bind(("127.0.0.1", 80))
            listener.listen()
            serve_api(listener)
        listener = self._socket()
        listener.bind(("127.0.0.1", _HUB_PORT))
        listener.listen()
        self._hub = hub.serve_on(listener)
        self._process.stdin.write(b"go\n")
        self._process.stdin.flush()

    def healthy_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                with self.ask("GET", "/ping") as response:
                    if response.status == 200:
                        return True
            except (OSError, http.client.HTTPException):
                pass
            time.sleep(0.1)
        return False

    def ask(self, method, path, body=None, headers=(), *, port=SAGEMAKER_PORT, timeout=60):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        with self._socket() as connection.sock:  # The response keeps it open.
            connection.sock.settimeout(timeout)
            connection.sock.connect(("127.0.0.1", port))
            connection.request(method, path, body, dict(headers))
            return connection.getresponse()

    def stop(self) -> None:
        if self._process:
            self._process.stdin.close()
            self._process.stdout.close()
            self._process.wait(timeout=120)
        if self._hub:
            self._hub.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _in_container(self, value: str) -> str:
        """Its /tmp is in its own folder."""
        return f"{self.folder}{value}" if value.startswith("/tmp/") else value

    def _arguments(self) -> list[str]:
        """What the image's `serve` script makes of the environment."""
        setting = {k.removeprefix("SAGEMAKER_TRITON_"): v for k, v in self.environment.items()}
        # This Triton predates INFERENCE_TYPE, which only reroutes to the HTTP port's handlers.
        generates = setting.get("INFERENCE_TYPE", "infer") != "infer"
        arguments = [
            *("--allow-sagemaker=true", "--allow-grpc=false", "--allow-metrics=false"),
            *("--model-control-mode=explicit", "--model-namespacing=true"),
            f"--allow-http={str(generates).lower()}",
            f"--log-verbose={setting.get('LOG_VERBOSE', 'true')}",
            f"--backend-directory={self.folder / 'backends'}",
            f"--model-repository={self.repository}",
            *setting.get("ADDITIONAL_ARGS", "").split(),
        ]
        if self.multi_model:
            return arguments
        folders = [path.name for path in self.repository.iterdir() if path.is_dir()]
        name = setting.get("DEFAULT_MODEL_NAME") or (folders[0] if len(folders) == 1 else None)
        if (self.repository / "config.pbtxt").exists() or name not in folders:
            self.log.write_text(f"ERROR: cannot tell which of {folders} is the model\n")
            raise NotStarted(unhealthy("AllTraffic"))
        self.environment["SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"] = name
        return [*arguments, f"--load-model={name}"]

    def _socket(self) -> socket.socket:
        def inside():
            with Path(f"/proc/{self._process.pid}/ns/net").open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return socket.socket()

        if self._process.poll() is not None:  # Its number may be another process's by now.
            raise ConnectionRefusedError("The container has ended.")
        with ThreadPoolExecutor(1) as pool:  # Only this short-lived thread changes namespace.
            return pool.submit(inside).result()

    def _add_native(self, name: str, environment: Path) -> None:
        """The portable backend stands for it, with packages that no Python model can see."""
        packages = next(environment.glob("lib/python*/site-packages"))
        backends.install(name, self.folder / "backends")
        entry = self.folder / "backends" / name / "model.py"
        entry.write_text(f"import sys; sys.path.append({str(packages)!r})\n{entry.read_text()}")


def _with(*requirements: str) -> Path:
    return ensure_environment(find_interpreter(silent), requirements, silent)


def _with_torch() -> Path:
    """The environment of the shipped `local` stack, which other tests need anyway."""
    sentiment = build_release(CHECKOUT / "model_repository", ["sentiment"]).requirements
    portable = (backends.PORTABLE[name].requirements for name in ("pytorch", "vllm"))
    return _with(*sentiment, *itertools.chain(*portable))


def _runs_activate(image: str) -> bool:
    """A tag that names no release is taken for the newest."""
    release = re.search(r":(\d\d\.\d\d)", image)
    return release is not None and release[1] < "25.08"


def unhealthy(variant: str) -> str:
    return (
        f"The primary container for production variant {variant} did not pass the ping health "
        "check. Please check CloudWatch logs for this endpoint."
    )


def suits(image: str, host: str | None) -> bool:
    """Whether the host's driver runs the image: CUDA 13 came with release 25.08."""
    release = re.search(r":(\d\d\.\d\d)", image)
    if host is None or release is None:
        return host is not None or image.endswith("-cpu")
    return host.endswith("gpu-4-1") == (release[1] >= "25.08")
