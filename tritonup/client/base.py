"""What a client offers on every target."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import NDArray

from tritonup.client.signature import Signature

Tensors = dict[str, NDArray[Any]]


class Client(ABC):
    """A connection to one deployment. Failures raise `InferenceError`."""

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
    ) -> Iterator[str]:
        """Yield a language model's answer, piece by piece. `parameters` steer the sampling."""
        body = {
            "text_input": prompt,
            "stream": True,
            "exclude_input_in_output": True,
            "parameters": dict(parameters or {}),
        }
        for response in self.stream(model, body, version=version):
            yield str(response.get("text_output", ""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
