"""Triton's command line, on every target that starts it. A change restarts running servers."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from types import MappingProxyType

IN_THE_IMAGE = "/opt/tritonserver/bin/tritonserver"
DRAIN_SECONDS = 30
USUAL_CACHE_BYTES = 256 << 20
# For a Triton whose models are swapped. Add `--load-model` for each model.
TRITON_OPTIONS = (
    "--model-control-mode=explicit",
    # Else the server would call itself unready while a new model loads, and after one has failed.
    "--strict-readiness=false",
    # A web page can call HTTP on loopback, but not gRPC. No header can hold this line break.
    "--http-restricted-api=model-repository:closed=\nalways",
)
# vLLM takes out of its own share whatever another process allocates on the GPU while it starts.
# All models and versions load through one pool of threads, at the start and on request alike.
SERIAL_LOAD_OPTION = "--model-load-thread-count=1"
# The instances of one model start side by side, outside that pool.
SERIAL_LOAD_ENV: Mapping[str, str] = MappingProxyType({"TRITON_PARALLEL_INSTANCE_LOADING": "0"})


def triton_command(
    repository: str | PurePath,
    *,
    executable: str | PurePath = IN_THE_IMAGE,
    backends: str | PurePath | None = None,
    port: int | None = None,
    address: str | None = None,
    drain_seconds: float = DRAIN_SECONDS,
    control: Sequence[str] = TRITON_OPTIONS,
    serial_load: bool = False,
    asked: Sequence[str] = (),
) -> list[str]:
    """What is not given stays at Triton's default. gRPC and metrics get the ports after `port`.

    `asked` are the `asked_options` of the release.
    """
    command = [str(executable), f"--model-repository={repository}"]
    command += [f"--backend-directory={backends}"] if backends else []
    for offset, kind in enumerate(("http", "grpc", "metrics")):
        command += [f"--{kind}-address={address}"] if address else []
        command += [f"--{kind}-port={port + offset}"] if port else []
    command += [f"--exit-timeout-secs={drain_seconds:.0f}", *control, *asked]
    return [*command, SERIAL_LOAD_OPTION] if serial_load else command
