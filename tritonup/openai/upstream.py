"""What the front asks of Triton, by whichever way it reaches it."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tritonup.client.signature import Signature
from tritonup.openai.errors import ApiError, failed, unavailable

_NOT_LOADED = re.compile(
    r"Request for unknown model|has no available versions|is not at ready state|Server not ready"
)


class Piece(NamedTuple):
    """One response of a language model."""

    text: str
    finish: str | None
    tokens: int
    prompt_tokens: int = 0
    logprobs: str | bytes = ""
    """JSON, as the backend writes it."""


class Upstream(Protocol):
    """Each method raises `ApiError`."""

    async def describe(self, model: str) -> tuple[Signature, int | None]:
        """The model's tensors, and the version that answers if that is known."""

    def generate(self, model: str, inputs: Mapping[str, str | bool]) -> AsyncGenerator[Piece, None]:
        """Closing it stops the model."""

    async def infer(
        self,
        model: str,
        inputs: Mapping[str, tuple[Sequence[int], Sequence[bytes]]],
        output: str,
        parameters: Mapping[str, str],
    ) -> NDArray[Any]:
        """Each input is a shape and its strings. The output is flat."""


def refusal(model: str, message: str) -> ApiError:
    """For an error that came as text alone."""
    if _NOT_LOADED.search(message):
        return not_loaded(model)
    return failed(f"`{model}` failed: {message}")


def not_loaded(model: str) -> ApiError:
    return unavailable(f"`{model}` is not loaded now. Try again, or see `tritonup status`.")
