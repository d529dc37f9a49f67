"""What a client offers on every target."""

from __future__ import annotations

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

from tritonup.client.signature import Signature

if TYPE_CHECKING:
    from numpy.typing import NDArray

Tensors = dict[str, "NDArray[Any]"]


class Client(ABC):
    """A connection to one deployment, which threads may share. Failures raise `InferenceError`."""

    release = ""
    """The stack's release, where the client came from `connect`."""

    @abstractmethod
    def signature(self, model: str, *, version: str = "") -> Signature:
        """The model's tensors."""

    @abstractmethod
    def infer(
        self,
        model: str,
        inputs: Mapping[str, NDArray[Any]],
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
        binary: bool = True,
    ) -> Tensors:
        """Run one inference. Tensors travel as bytes, or as JSON without `binary`."""

    @abstractmethod
    def stream(
        self, model: str, body: Mapping[str, Any], *, version: str = ""
    ) -> Iterator[dict[str, Any]]:
        """Send a request of Triton's generate extension, and yield each response."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections."""

    def generate(
        self,
        model: str,
        prompt: str,
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
    ) -> Generator[str, None, None]:
        """Yield a language model's answer, piece by piece. `parameters` steer the sampling."""
        for response in self.stream(model, prompt_request(prompt, parameters), version=version):
            yield str(response.get("text_output", ""))

    async def ainfer(
        self,
        model: str,
        inputs: Mapping[str, NDArray[Any]],
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
    ) -> Tensors:
        """`infer`, for asyncio."""
        return await asyncio.to_thread(
            self.infer, model, inputs, version=version, parameters=parameters
        )

    async def agenerate(
        self,
        model: str,
        prompt: str,
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[str]:
        """`generate`, for asyncio. Leaving early closes the stream, which stops the model."""
        pieces = self.generate(model, prompt, version=version, parameters=parameters)
        # One thread, so that the closing waits for a read that is under way.
        reader = ThreadPoolExecutor(1)
        try:
            while True:
                piece = await asyncio.wrap_future(reader.submit(lambda: next(pieces, None)))
                if piece is None:
                    return
                yield piece
        finally:
            reader.submit(pieces.close)
            reader.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def prompt_request(prompt: str, sampling: Mapping[str, Any] | None) -> dict[str, Any]:
    """What asks a vLLM model to stream its answer."""
    body = {"text_input": prompt, "stream": True, "exclude_input_in_output": True}
    sampling = dict(sampling or {})
    if all(isinstance(value, str | int | float) for value in sampling.values()):
        return body | {"parameters": sampling}
    # Triton allows no list among a request's own parameters, and `stop` is one.
    return body | {"sampling_parameters": json.dumps(sampling)}
