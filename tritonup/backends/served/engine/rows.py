"""Answers Triton's requests with a task that works row by row."""

import json
import os
from pathlib import Path
from typing import Any

import torch
import triton_python_backend_utils as pb_utils

from ..config import Config, own_threads
from ..gpu_faults import ran_out
from .cores import Cores
from .hardware import keep_freed_memory
from .pipeline import BadInput, Pipeline, Row, Task
from .settings import TASKS

_MOST_WORKERS = 8


class RowServer:
    def __init__(
        self, task: Task, name: str, config: Config, version_folder: Path, *, on_gpu: bool = False
    ) -> None:
        keep_freed_memory()
        self._task, self._inputs = task, list(TASKS[name].inputs)
        self._cores = Cores(config, version_folder / "model.json")
        # torch counts a core's two threads as one. Beside a GPU, both are free to decode.
        workers = own_threads(config, len(os.sched_getaffinity(0))) if on_gpu else self._cores.share
        self._pipeline = Pipeline(task, min(workers, _MOST_WORKERS), self._cores.take)

    def __call__(self, requests: list[Any]) -> list[Any]:
        rows: list[Row] = []
        ends = []
        for request in requests:
            rows += self._rows(request)
            ends.append(len(rows))
        with self._cores.at_work(lone=len(requests) == 1), torch.inference_mode():
            results = self._pipeline.run(rows)
        spans = list(zip([0, *ends], ends, strict=False))
        faults = [_fault(results[start:end]) for start, end in spans]
        # One array for the whole batch. A failed row borrows a result, which nobody is sent.
        good = next((one for one in results if not isinstance(one, Exception)), None)
        whole = [good if isinstance(one, Exception) else one for one in results]
        outputs = {} if good is None else self._task.outputs(whole)
        return [
            pb_utils.InferenceResponse(error=fault)
            if fault is not None
            else pb_utils.InferenceResponse(
                [
                    pb_utils.Tensor(n, outputs[n][start:end])
                    for n in request.requested_output_names()
                ]
            )
            for request, (start, end), fault in zip(requests, spans, faults, strict=True)
        ]

    def close(self) -> None:
        self._pipeline.close()
        self._cores.close()

    def _rows(self, request: Any) -> list[Row]:
        given = request.parameters()
        parameters = {} if given == "{}" else json.loads(given)
        tensors = {tensor.name(): tensor for tensor in request.inputs()}
        columns = [tensors[name].as_numpy().ravel().tolist() for name in self._inputs]
        return [Row(values, parameters) for values in zip(*columns, strict=True)]


def _fault(results: list[Any]) -> Any:
    """The error of a request with these results, if it has one."""
    for place, result in enumerate(results):
        if isinstance(result, Exception):
            where = f"Row {place + 1} of {len(results)}: " if len(results) > 1 else ""
            code = "INVALID_ARG" if isinstance(result, BadInput) else "INTERNAL"
            return pb_utils.TritonError(where + _told(result), getattr(pb_utils.TritonError, code))
    return None


def _told(error: Exception) -> str:
    if ran_out(error) and not isinstance(error, BadInput):
        return (
            "The GPU ran out of memory, even for this input alone. Send a shorter one, lower "
            "`max_length` in the model's model.json, or serve fewer models on this GPU."
        )
    return str(error).strip() or repr(error)
