"""Send rows of strings to a model, in as many requests as its batch size needs."""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritonup.openai.call import Call
from tritonup.openai.catalog import TENSORS, Kind, Model
from tritonup.openai.errors import ApiError, failed, invalid
from tritonup.openai.sharing import Columns

_USUAL_LIMIT = 512
_ROWS_A_PLACE = 32  # So that the queue is bounded in rows too.
_AT_ONCE = 8
_SHARED_ROWS = 4  # Under a CPU's usual batch, so that Triton still divides the work itself.


def admit(call: Call, rows: int) -> None:
    call.admit(-(-rows // _ROWS_A_PLACE), _USUAL_LIMIT)


async def run(
    call: Call,
    model: Model,
    columns: Columns,
    parameters: Mapping[str, str | None],
    param: str,
) -> NDArray[Any]:
    """A row of the output for each row of `columns`. The model's refusal is blamed on `param`."""
    assert model.kind
    names, output = TENSORS[model.kind]
    ranks = {spec.name: len(spec.shape) for spec in model.signature.inputs}
    size, count = model.signature.max_batch_size or 1, len(columns[0])
    given = {name: value for name, value in parameters.items() if value is not None}

    async def send(batch: Columns) -> NDArray[Any]:
        rows = len(batch[0])
        inputs = {
            name: ([rows, *[1] * ranks[name]][: ranks[name]], column)
            for name, column in zip(names, batch, strict=True)
        }
        try:
            flat = await call.upstream.infer(model.name, inputs, output, given)
        except ApiError as error:
            if error.status != 400:
                raise
            # The engine says "The model has no prompt …" or "… no language …".
            named = (name for name in given if f"has no {name.partition('_')[0]}" in error.message)
            raise invalid(next(named, param), error.message) from None
        if not flat.size or flat.size % rows:
            raise failed(f"`{model.name}` gave {flat.size} values of `{output}` for {rows} rows.")
        if flat.dtype.kind == "f" and not np.isfinite(flat).all():
            raise failed(f"`{model.name}` gave NaN or infinity. Serve it at a higher precision.")
        return flat.reshape(rows, -1)

    if count < (most := min(size, _SHARED_ROWS)) and model.kind is not Kind.SPEECH:
        return await model.sharing.run(tuple(given.items()), most, send, columns)
    if count <= size:
        return await send(columns)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(start: int) -> NDArray[Any]:
        async with turns:
            return await send([column[start : start + size] for column in columns])

    tasks = [asyncio.create_task(in_turn(start)) for start in range(0, count, size)]
    try:
        return np.concatenate(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)  # The call keeps its places while Triton has its batches.
