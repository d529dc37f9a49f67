"""Choose what to send: a file's rows, one value, the model's sample, or something made up."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tritonup.bench.workload import Workload
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.source import read_requests
from tritonup.client import Client, Signature, Tensors
from tritonup.client.values import parse_value, to_tensors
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
    columns: Mapping[str, Sequence[str]] | None = None,
) -> Workload:
    """`folder` is the model's own, where a sample may lie."""
    signature = client.signature(model)
    parameters: Mapping[str, Any] = {}
    if file is not None:
        inputs = _rows(client, model, signature, file, Options(columns=columns or {}))
        source = f"{len(inputs):,} rows of {file.name}"
    elif value is not None:
        inputs, source = [parse_value(signature, value)], "the value given"
    else:
        own = read_sample(folder)
        sample = own or derived_sample(signature)
        inputs, parameters = [to_tensors(signature, sample.inputs)], sample.parameters
        source = SAMPLE if own else "a request made up from the config. Give real ones with --input"
    workload = Workload(model, signature, inputs, parameters, source)
    if not signature.generates_text:
        return workload
    # Answers of a known length keep one run comparable with the next.
    sampling = {"max_tokens": _TOKENS, "temperature": 0, "ignore_eos": True, **parameters}
    sampling["max_tokens"] = max_tokens or sampling["max_tokens"]
    source += f" (max_tokens {sampling['max_tokens']})"
    return replace(workload, parameters=sampling, source=source)


def _rows(
    client: Client, model: str, signature: Signature, path: Path, options: Options
) -> list[Tensors]:
    inputs: list[Tensors] = []
    size = 0
    try:
        with closing(read_requests(client, model, path, options)) as requests:
            for request in islice(requests, MOST_ROWS):
                values: Any = {"text_input": request} if isinstance(request, str) else request
                inputs.append(to_tensors(signature, values) if signature.decoupled else values)
                for array in inputs[-1].values():
                    size += sum(map(len, array.flat)) if array.dtype == object else array.nbytes
                if size > _MOST_BYTES:
                    break
    except BulkError as error:
        if " --" not in str(error).replace("--column", ""):
            raise
        raise BulkError(
            f"{error}\nOnly `tritonup infer` has that option. For this command, save the rows as "
            "UTF-8 in a .jsonl file, keyed by input."
        ) from None
    return inputs
