"""Choose what to send: a file's rows, one value, the model's sample, or something made up."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonup.bench.workload import Workload
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.source import Source
from tritonup.bulk.task import Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client, Tensors
from tritonup.client.values import parse_value, to_tensors
from tritonup.errors import InferenceError
from tritonup.proof import derived_sample
from tritonup.repository.sample import SAMPLE, read_sample

MOST_ROWS = 10_000
_MOST_BYTES = 256 << 20
_TOKENS = 64


def choose_workload(
    client: Client,
    model: str,
    *,
    folder: Path,
    value: str | None = None,
    file: Path | None = None,
    max_tokens: int | None = None,
) -> Workload:
    """`folder` is the model's own, where a sample may lie."""
    signature = client.signature(model)
    parameters: Mapping[str, Any] = {}
    if file is not None:
        inputs, unfit = _rows(client, model, file)
        source = f"{len(inputs):,} rows of {file.name}"
        source += f", leaving out {unfit:,} that do not fit the model" if unfit else ""
    elif value is not None:
        inputs, source = [parse_value(signature, value)], "the value given"
    else:
        own = read_sample(folder)
        sample = own or derived_sample(signature)
        inputs, parameters = [to_tensors(signature, sample.inputs)], sample.parameters
        source = SAMPLE if own else "one made up from the config; give real ones with --input"
    workload = Workload(model, signature, inputs, parameters, source)
    if not signature.generates_text:
        return workload
    # Answers of a known length keep one run comparable with the next.
    sampling = {"max_tokens": _TOKENS, "temperature": 0, "ignore_eos": True, **parameters}
    sampling["max_tokens"] = max_tokens or sampling["max_tokens"]
    source += f" (max_tokens {sampling['max_tokens']})"
    return replace(workload, parameters=sampling, source=source)


def _rows(client: Client, model: str, path: Path) -> tuple[list[Tensors], int]:
    task = Task.of(client, model, Options())
    inputs: list[Tensors] = []
    unfit = size = 0
    try:
        with TextFile.open(path, task.options) as file:
            source = Source(file, task)
            for row in source.rows():
                try:
                    if row.error:
                        raise InferenceError(row.error)
                    size += task.prepare(row.input, typed=source.typed).size
                    values = task.fields.values(row.input, typed=source.typed)
                    inputs.append(to_tensors(task.signature, values))
                except InferenceError:
                    unfit += 1
                if len(inputs) == MOST_ROWS or size > _MOST_BYTES:
                    break
    except BulkError as error:
        if " --" not in str(error):
            raise
        raise BulkError(
            f"{error}\nOnly `tritonup infer` has that option. For this command, save the rows as "
            "UTF-8 in a .jsonl file, keyed by input."
        ) from None
    if not inputs:
        raise BulkError(f"No row of {path} fits the model.")
    return inputs, unfit
