"""The front's calls, made through a stack's ordinary client, which signs them where it must."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritonup.client import Client, Signature
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.errors import InferenceError, UnreachableError
from tritonup.openai.errors import ApiError, failed, invalid, unavailable
from tritonup.openai.upstream import Piece, refusal


class Relay:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def describe(self, model: str) -> tuple[Signature, int | None]:
        try:
            with _explained(model):
                return await asyncio.to_thread(self._client.signature, model), None
        except ApiError as error:
            if error.status != 400:
                raise
            raise ApiError(404, "model_not_found", error.message, "model") from None

    async def generate(
        self, model: str, inputs: Mapping[str, str | bool]
    ) -> AsyncGenerator[Piece, None]:
        def read() -> Generator[dict[str, Any], None, None]:
            # Over HTTP, only a stream stops when its client leaves.
            yield from self._client.stream(model, {**inputs, "stream": True})

        # One thread, so that the closing waits for a read that is under way.
        events, reader = read(), ThreadPoolExecutor(1)
        try:
            with _explained(model):
                while event := await asyncio.wrap_future(reader.submit(lambda: next(events, None))):
                    finish = event.get("finish_reason", "None")
                    yield Piece(
                        event.get("text_output", ""),
                        None if finish == "None" else finish,
                        event.get("num_output_tokens", 0),
                        event.get("num_input_tokens", 0),
                        event.get("logprobs", ""),
                    )
        finally:
            reader.submit(events.close)
            reader.shutdown(wait=False)

    async def infer(
        self,
        model: str,
        inputs: Mapping[str, tuple[Sequence[int], Sequence[bytes]]],
        output: str,
        parameters: Mapping[str, str],
    ) -> NDArray[Any]:
        arrays = {
            name: np.array(values, dtype=object).reshape(shape)
            for name, (shape, values) in inputs.items()
        }
        with _explained(model):
            outputs = await self._client.ainfer(model, arrays, parameters=parameters)
        if output not in outputs:
            raise failed(f"`{model}` gave no `{output}`. Correct its code.")
        return outputs[output].ravel()


@contextmanager
def _explained(model: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        known = refusal(model, str(error))
        if error.status == 429:
            raise ApiError(429, "overloaded", str(error)) from None
        if error.status in (401, 403):
            raise ApiError(error.status, "permission_denied", str(error)) from None
        if error.status == 400 and known.status != 503:
            raise invalid(None, str(error)) from None
        raise known from None
    except TooSlowError as error:
        raise ApiError(504, "timeout", str(error)) from None
    except UnreachableError as error:
        raise unavailable(str(error)) from None
    except InferenceError as error:
        raise invalid(None, str(error)) from None
