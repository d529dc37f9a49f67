"""The parameters that all routes of a language model share, and vLLM's form of them."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from tritonup.openai.errors import invalid
from tritonup.openai.formats import StructuredOutputs
from tritonup.openai.shapes import ONE_OR_MORE, Refused, Request, Shape, listed

MOST_CHOICES = 128
Tokens = Annotated[int, Field(ge=1, lt=2**31)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_AS_THEY_ARE = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "stop"),
    *("top_k", "min_p", "repetition_penalty", "min_tokens", "ignore_eos"),
)
NOTHING_KEPT = "This server keeps nothing between requests."


class StreamOptions(Shape):
    refused: ClassVar[Refused] = {"include_obfuscation": ("Events are not padded.", False)}

    include_usage: bool = False


class Generating(Request):
    refused: ClassVar[Refused] = {
        "store": (f"{NOTHING_KEPT} Leave it out, or send false.", False),
        "service_tier": ("There is one tier. Leave it out.", "auto", "default"),
        "prompt_cache_retention": ("The model's engine manages its own cache.", "in_memory"),
        "prompt_cache_options": ("The model's engine manages its own cache.", {}),
        "moderation": ("This server has no moderation model.",),
    }

    stream: bool = False
    stream_options: StreamOptions | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    # These label a request, and ask nothing of its answer.
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    metadata: dict[str, Any] | None = None

    def parameters(self, choice: int) -> dict[str, Any]:
        """Without nulls, which NVIDIA's backend cannot take."""
        given = {
            name: value for name in _AS_THEY_ARE if (value := vars(self).get(name)) is not None
        }
        if self.top_p == 0:  # vLLM refuses it, and it leaves only the likeliest token.
            given |= {"top_p": 1, "temperature": 0}
        return given


class Sampling(Generating):
    refused: ClassVar[Refused] = {
        **Generating.refused,
        "logit_bias": (
            "Token ids differ between models. To limit the answer, use `response_format` or "
            "`structured_outputs`.",
            {},
        ),
    }

    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    max_tokens: Tokens | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[_Stop], listed(64, 0), ONE_OR_MORE] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    # vLLM's own.
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=2)] | None = None
    min_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    ignore_eos: bool | None = None
    structured_outputs: StructuredOutputs | None = None

    def parameters(self, choice: int) -> dict[str, Any]:
        given = super().parameters(choice)
        if self.seed is not None:  # To vLLM, -1 means no seed.
            given["seed"] = (self.seed + choice) % 2**63
        if self.top_k == 0:  # Older versions of vLLM take only -1 for no limit.
            given["top_k"] = -1
        return given

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


def require_possible(parameters: dict[str, Any], most: int, *, constrained: bool) -> None:
    for name in ("min_tokens", "ignore_eos"):
        if constrained and parameters.get(name):
            raise invalid(name, f"An answer with a set form must be free to end. Drop `{name}`.")
    if parameters.get("min_tokens", 0) > most:
        raise invalid("min_tokens", f"The answer has room for {most} tokens. Lower `min_tokens`.")
