"""Prove from an endpoint's log that Triton has its GPU. Without one it answers from the CPU."""

import time

from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.targets.sagemaker.endpoint import NamedEndpoint, log_group
from tritonup.targets.sagemaker.gpus import found_gpu, has_gpu, missed_gpu
from tritonup.targets.sagemaker.guard.endpoints import Endpoint

FOUND = "Triton's log shows that it found the GPU."
_PAUSE_SECONDS = 3


def prove_gpu(
    endpoint: NamedEndpoint, live: Endpoint, report: OnProgress, *, seconds: float
) -> None:
    """Raises `DeployError` if Triton has none, and warns if the log does not tell in `seconds`."""
    # Its variants are named for their instance types.
    if not any(has_gpu(variant.replace("-", ".")) for variant in live.variants):
        return
    deadline = time.monotonic() + seconds
    while True:
        try:
            log = endpoint.log_start(live.config_name)
        except DeployError as error:
            return _warn(str(error), report)
        if found_gpu(log):
            return report(FOUND)
        # The entry point's warning comes first, and Triton's own word may be on its way.
        late = time.monotonic() >= deadline
        if (line := missed_gpu(log)) and (late or "CUDA memory pool disabled" in log):
            raise DeployError(
                f"Triton found no GPU, so the endpoint bills for one and answers from its CPU:\n"
                f"    {line}\nThe host's driver may not suit the image. Set another `image` or "
                "`inferenceAmiVersion`; `tritonup docs sagemaker` lists the pairs."
            )
        if late:
            return _warn(f"The log group {log_group(endpoint.name)} does not show it.", report)
        time.sleep(_PAUSE_SECONDS)


def _warn(cause: str, report: OnProgress) -> None:
    report(
        f"Warning: tritonup could not confirm that Triton uses the GPU. {cause} "
        "`tritonup status` shows the GPU's load while the models answer."
    )
