"""Which model's config a tuning changes."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2

from tritonup.bench.inside import Inside
from tritonup.bench.sweep import measure_level
from tritonup.bench.workload import Workload
from tritonup.errors import suggest
from tritonup.repository.config import ModelConfig
from tritonup.tune import TuneError


def subject_config(outputs: Mapping[str, Any], workload: Workload, member: str = "") -> ModelConfig:
    """The served config of the model; for an ensemble, of `member` or the busiest."""
    with Inside.of(outputs) as inside:
        workers = inside.workers(workload.model)
        if member and member not in workers:
            raise TuneError(
                f"`{member}` is not part of `{workload.model}`. Choose from {', '.join(workers)}."
                f"{suggest(member, workers)}"
            )
        if not member:
            several = len(workers) > 1
            member = measure_level(outputs, workload, 4, 1).busiest if several else workers[0]
        config = json_format.ParseDict(
            inside.served_config(member), model_config_pb2.ModelConfig(), ignore_unknown_fields=True
        )
    if config.backend == "vllm":
        raise TuneError(
            f"`{member}` is batched by its engine, and not by Triton. Change `max_num_seqs` or "
            "`max_num_batched_tokens` in its model.json, and compare with `tritonup bench`."
        )
    return config
