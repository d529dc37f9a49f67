"""Make PyTriton's `Triton` listen where the deployment says. It knows one version's insides."""

import dataclasses
import functools
import logging
import os
import secrets
from pathlib import Path
from typing import Any

from tritonup.app.inside.gate import Gate
from tritonup.app.inside.orders import DRAIN_SECONDS, Orders, say

# Statistics stay open, as for a repository: they tell which models the script has bound.
_CLOSED = ["model-repository", "shared-memory", "trace", "logging"]
_CLIENTS_USE = {"health", "metadata", "inference", "model-config"}


def adapt(module: Any, orders: Orders, made: list[Any]) -> None:
    """`module` is `pytriton.triton`. Each `Triton` is added to `made`."""
    init, bind, serve = module.Triton.__init__, module.Triton.bind, module.TritonBase.serve
    on_exit, stop = module.Triton._on_tritonserver_exit, module.Triton.stop

    @functools.wraps(init)
    def our_init(self: Any, *, config: Any = None, **options: Any) -> None:
        asked = options.get("security_config")
        if asked and _CLIENTS_USE.intersection(asked.restricted_endpoints):
            say("The script's access token is not used: the deployment decides who may call.")
        # Never the script's token, since PyTriton puts it on Triton's command line.
        token = secrets.token_hex(32)
        security = module.TritonSecurityConfig(access_token=token, restricted_endpoints=_CLOSED)
        config = dataclasses.replace(config or module.TritonConfig(), **_forced(orders))
        init(self, config=config, **options | {"security_config": security, "workspace": None})
        # Triton turns TLS on for either value of this one.
        self._triton_server_config["grpc-use-ssl-mutual"] = None
        self._tritonup_gate = Gate(self, orders, {module.TRITON_ACCESS_HEADER: token})
        made.append(self)

    @functools.wraps(bind)
    def our_bind(self: Any, model_name: str, *args: Any, **options: Any) -> None:
        if any(model.model_name == model_name for model in self._model_manager.models):
            raise module.PyTritonValidationError(
                f"`{model_name}` is bound twice, and PyTriton can serve only one version of a "
                "name. Give each its own name, or use a model repository."
            )
        bind(self, model_name, *args, **options)

    @functools.wraps(serve)
    def our_serve(self: Any, *args: Any, **options: Any) -> None:
        if gate := getattr(self, "_tritonup_gate", None):
            gate.script_serves = True
        serve(self, *args, **options)

    @functools.wraps(stop)
    def our_stop(self: Any, *args: Any, **options: Any) -> Any:
        if gate := getattr(self, "_tritonup_gate", None):
            gate.give_up()
        return stop(self, *args, **options)

    def our_on_exit(self: Any, *args: Any) -> None:
        if not orders.pid_file.exists():  # PyTriton would wait two minutes for it.
            say("Triton ended while the script was starting.")
            os._exit(1)
        on_exit(self, *args)

    module.Triton._on_tritonserver_exit = our_on_exit
    module.Triton.__init__, module.Triton.bind = our_init, our_bind
    module.TritonBase.serve, module.Triton.stop = our_serve, our_stop
    module.Triton._shm_prefix = lambda _: f"{Path(orders.scratch).name}_{secrets.token_hex(4)}"
    _log_whole_lines(module.TritonServer)
    # At the level DEBUG, PyTriton logs the whole environment.
    logging.getLogger("pytriton.server.triton_server").addFilter(
        lambda record: "Environment:" not in str(record.msg)
    )


def _log_whole_lines(server: Any) -> None:
    """PyTriton prints Triton's log a byte at a time, so the script's output would cut into it."""
    record, line = server._record_logs, bytearray()

    def our_record(self: Any, piece: bytes | str) -> None:
        line.extend(piece.encode() if isinstance(piece, str) else piece)
        if line.endswith(b"\n"):
            record(self, bytes(line))
            line.clear()

    server._record_logs = our_record


def _forced(orders: Orders) -> dict[str, Any]:
    """These also beat PyTriton's variables, since none is `None`."""
    forced: dict[str, Any] = {
        "allow_sagemaker": False,
        "allow_vertex_ai": False,
        "grpc_use_ssl": False,
        "exit_timeout_secs": DRAIN_SECONDS,
        # For the gate.
        "strict_readiness": True,
        "exit_on_error": False,
    }
    for offset, kind in enumerate(("http", "grpc", "metrics")):
        forced[f"allow_{kind}"] = True
        forced[f"{kind}_address"] = orders.address
        forced[f"{kind}_port"] = orders.port + offset
    return forced
