"""Runs a dynamic batch as one call, and keeps one request's failure from the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .config import Config

Input = TypeVar("Input")
Output = TypeVar("Output")
Tensors = dict[str, NDArray[Any]]
Model = Callable[[Tensors, list[str]], Tensors]
"""Given the inputs and the names of the outputs wanted, returns those outputs."""


@dataclass(frozen=True)
class Request:
    inputs: Tensors
    outputs: Sequence[str]


class Batcher:
    def __init__(self, config: Config, model: Model) -> None:
        self._model = model
        self._batched = config["max_batch_size"] > 0
        self._ragged = {t["name"] for t in config["input"] if t.get("allow_ragged_batch")}
        self._made = config.get("batch_input", [])
        self._shaped_like = {
            name: output["source_input"][0]
            for output in config.get("batch_output", [])
            for name in output["target_name"]
        }

    def run(self, requests: Sequence[Request]) -> list[Tensors | Exception]:
        """Each request's outputs, or the reason why it has none."""
        groups: dict[object, list[int]] = {}
        for index, request in enumerate(requests):
            groups.setdefault(self._kind(request) if self._batched else index, []).append(index)
        results: dict[int, Tensors | Exception] = {}
        for group in groups.values():
            answers = isolate(self._call, [requests[index] for index in group])
            results.update(zip(group, answers, strict=True))
        return [results[index] for index in range(len(requests))]

    def _kind(self, request: Request) -> object:
        """Equal for requests whose tensors can be stacked."""
        return frozenset(
            (name, () if name in self._ragged else array.shape[1:])
            for name, array in request.inputs.items()
        )

    def _call(self, requests: Sequence[Request]) -> list[Tensors]:
        wanted = sorted({name for request in requests for name in request.outputs})
        outputs = self._model(self._merge(requests), wanted)
        parts = {name: self._split(name, outputs[name], requests) for name in wanted}
        return [
            {name: parts[name][index] for name in request.outputs}
            for index, request in enumerate(requests)
        ]

    def _merge(self, requests: Sequence[Request]) -> Tensors:
        # Always copies: a model may write to its inputs, and a retry needs them as they came.
        if not self._batched:
            return {name: array.copy() for name, array in requests[0].inputs.items()}
        merged = {
            name: np.concatenate(
                [request.inputs[name] for request in requests],
                axis=None if name in self._ragged else 0,
            )
            for name in requests[0].inputs
        }
        for made in self._made:
            sources = [request.inputs[made["source_input"][0]] for request in requests]
            dtype = np.int32 if made["data_type"] == "TYPE_INT32" else np.float32
            for name in made["target_name"]:
                merged[name] = np.array(_describe(made["kind"], sources), dtype=dtype)
        return merged

    def _split(
        self, name: str, array: NDArray[Any], requests: Sequence[Request]
    ) -> list[NDArray[Any]]:
        if not self._batched:
            return [array]
        if name in self._shaped_like:
            sources = [request.inputs[self._shaped_like[name]] for request in requests]
            parts = np.split(array.ravel(), np.cumsum([source.size for source in sources])[:-1])
            return [part.reshape(like.shape) for part, like in zip(parts, sources, strict=True)]
        rows = [len(next(iter(request.inputs.values()))) for request in requests]
        if array.shape[:1] != (sum(rows),):
            raise ValueError(
                f"Output {name!r} has shape {list(array.shape)} for a batch of {sum(rows)}. Its "
                "first dimension must be the batch, or config.pbtxt must set max_batch_size: 0."
            )
        return [array[start:end] for start, end in pairwise(accumulate(rows, initial=0))]


def isolate(
    call: Callable[[Sequence[Input]], Sequence[Output]], inputs: Sequence[Input]
) -> Sequence[Output | Exception]:
    """Halve a call that fails until the input at fault is alone."""
    try:
        return call(inputs)
    except Exception as error:
        if len(inputs) == 1:
            error.__context__ = error.__cause__ = None
            return [error.with_traceback(None)]  # Its frames would hold on to the GPU's memory.
    half = len(inputs) // 2
    return [*isolate(call, inputs[:half]), *isolate(call, inputs[half:])]


def _describe(kind: str, sources: list[NDArray[Any]]) -> Any:
    """The value of a `batch_input`, which tells the model where each request's elements are."""
    sizes = [source.size for source in sources]
    shapes = [source.shape[1:] for source in sources for _ in source]
    return {
        "BATCH_ELEMENT_COUNT": sizes,
        "BATCH_ACCUMULATED_ELEMENT_COUNT": np.cumsum(sizes),
        "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": np.cumsum([0, *sizes]),
        "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": np.zeros(max(sizes)),
        "BATCH_ITEM_SHAPE": shapes,
        "BATCH_ITEM_SHAPE_FLATTEN": np.ravel(shapes),
    }[kind]
