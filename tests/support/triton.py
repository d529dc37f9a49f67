"""The real Triton, started as the local target starts it, without Pulumi."""

import random
import secrets
import shutil
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import ports
from tritonup.targets.local.server import Launch, LocalServer

_SCALE = Path(__file__).parent / "scale_model"


@dataclass
class Served:
    http_url: str
    grpc_url: str
    metrics_url: str
    log: Path
    python: Path


def free_ports():
    """The first of four free ports in a row, below those that the kernel hands out."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000, 4)
        try:
            for number in (*ports.ports_from(port), ports.front_port(port)):
                socket.create_server((ports.ADDRESS, number)).close()
        except OSError:
            continue
        return port


@contextmanager
def serve(repository, models=None, *, env=None):
    """Serve and prove the models. A failure raises `DeployError` with Triton's reason."""
    server = LocalServer(f"test-{secrets.token_hex(6)}")
    port = free_ports()
    try:
        server.deploy(
            build_release(Path(repository), models or ()), Launch(port, env or {}, 600), silent
        )
        yield Served(*ports.urls(port).values(), server.log, server.runtime.python)
    finally:
        server.stop(drain=False)
        server.destroy()


def write_scale_model(repository, name="scale", *, factor=2, version=1, config=""):
    """A Python model that needs only NumPy: `y` = `factor` * `x`, both FP32 [1]."""
    folder = Path(repository) / name
    (folder / str(version)).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_SCALE / "model.py", folder / str(version) / "model.py")
    (folder / str(version) / "factor.txt").write_text(str(factor))
    (folder / "config.pbtxt").write_text((_SCALE / "config.pbtxt").read_text() + config)
    return folder


def write_onnx_model(folder, *, config=""):
    """`y` = -`x`, with the tensors of `write_scale_model`."""
    import onnx  # Slow to load, and few tests need it.

    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    (folder / "1").mkdir(parents=True)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), folder / "1/model.onnx"
    )
    tensors = (_SCALE / "config.pbtxt").read_text().replace("python", "onnxruntime")
    (folder / "config.pbtxt").write_text(tensors + config)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.1)
    return value
