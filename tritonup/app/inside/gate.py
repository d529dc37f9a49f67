"""Keep `/v2/health/ready` false until the script has bound all its models.

PyTriton starts an empty Triton, which is ready at once, and loads each model at its `bind`. So
Triton is given one more model, which cannot load. Mending and unloading that one opens the gate.
Between the two Triton would be ready for an instant, so a latch is kept unloading meanwhile.
"""

import json
import os
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from tritonup.app.inside.foresight import Foresight
from tritonup.app.inside.orders import GATE, Orders, say

_CONFIG = """backend: "python"
input { name: "x" data_type: TYPE_BOOL dims: 1 }
output { name: "y" data_type: TYPE_BOOL dims: 1 }
instance_group { kind: KIND_CPU }
"""
_MODEL = """import os, time
class TritonPythonModel:
    def initialize(self, _):
        if os.path.exists({stopping!r}):
            raise RuntimeError("The script is stopping.")
    def execute(self, requests): ...
    def finalize(self):
        while not any(map(os.path.exists, [{opened!r}, {stopping!r}])):
            time.sleep(0.02)
"""
_LATCH = f"{GATE}-latch"
_CLIENTS = ("http", "grpc", "http.aio", "grpc.aio")
_REPORT_SECONDS = 30
_CALL_SECONDS = 120


class Gate:
    """Watches one `Triton` of PyTriton's. `headers` open its model control."""

    def __init__(self, triton: Any, orders: Orders, headers: dict[str, str]) -> None:
        self.script_serves = False
        self._triton, self._orders, self._headers = triton, orders, headers
        self._folder = triton._workspace.path / "gate" / GATE
        self._folder.mkdir(parents=True)
        self._stopping = triton._workspace.path / "stopping"
        self._opening = threading.RLock()
        (self._folder / "config.pbtxt").write_text(_CONFIG)
        config = triton._triton_server_config
        config["model-repository"] = [config["model-repository"], self._folder.parent]
        for name in _CLIENTS:
            if library := sys.modules.get(f"tritonclient.{name}"):
                self._let_through(library.InferenceServerClient)
        threading.Thread(target=self._watch, name="tritonup-gate", daemon=True).start()

    def give_up(self) -> None:
        """The script is stopping its Triton, which would wait 30 seconds for the latch."""
        with suppress(FileNotFoundError):  # It has stopped before.
            self._stopping.touch()
        with self._opening:  # PyTriton sends one SIGINT, which Triton can lose during a load.
            pass

    def _let_through(self, client: Any) -> None:
        """PyTriton waits for a ready server before each load, as may the script's own warm-up."""
        ready, opened = client.is_server_ready, self._orders.pid_file.exists

        def is_server_ready(self: Any, *args: Any, **options: Any) -> Any:
            return (ready if opened() else client.is_server_live)(self, *args, **options)

        client.is_server_ready = is_server_ready

    def _watch(self) -> None:
        try:
            if self._await_script():
                with self._opening:
                    if self._running():
                        self._open()
        except Exception as error:
            # A script that has stopped its Triton meanwhile has its own story to tell.
            if self._running():
                say(str(error))
                os._exit(1)

    def _running(self) -> bool:
        return not self._stopping.exists() and self._triton.is_connected()

    def _await_script(self) -> bool:
        """False if the script stops this Triton first."""
        foresight, reported = Foresight(Path(self._orders.folder)), time.monotonic()
        while self._folder.exists():
            time.sleep(0.1)
            if not self._triton.is_connected():
                continue
            place = foresight.unfinished(serving=self.script_serves)
            if self._stopping.exists():  # A script that has failed has no `bind` to come either.
                return False
            if not place and (self.script_serves or self._models()):
                return True
            if time.monotonic() - reported > _REPORT_SECONDS:
                why = f"a `bind` or `serve` is still to come after {place}"
                say(f"Not ready yet: {why if place else 'no model is bound'}.")
                reported = time.monotonic()
        return False

    def _open(self) -> None:
        # Those of a `model_repository` that the script names.
        for model in json.loads(self._call("repository/index", b"{}")):
            if model["name"] != GATE and model.get("state") != "READY":
                raise RuntimeError(f"`{model['name']}` did not load. {model.get('reason', '')}")
        if not (models := self._models()):
            raise RuntimeError("The script serves no model. Call `triton.bind(...)` first.")
        code = _MODEL.format(opened=str(self._orders.pid_file), stopping=str(self._stopping))
        for name in (_LATCH, GATE):
            (version := self._folder.with_name(name) / "1").mkdir(parents=True)
            version.with_name("config.pbtxt").write_text(_CONFIG)
            (version / "model.py").write_text(code)
            for verb in ("load", "unload"):
                self._call(f"repository/models/{name}/{verb}", b"{}")
        draft = self._orders.pid_file.with_suffix(".new")
        draft.write_text(str(self._triton._triton_server._tritonserver_running_cmd.pid))
        draft.replace(self._orders.pid_file)
        say(f"Serving {', '.join(models)}.")

    def _models(self) -> list[str]:
        return sorted(
            {one["name"] for one in json.loads(self._call("models/stats"))["model_stats"]}
        )

    def _call(self, path: str, body: bytes | None = None) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{self._triton._url}/v2/{path}", body, self._headers)
        with direct.open(request, timeout=_CALL_SECONDS) as response:
            return bytes(response.read())
