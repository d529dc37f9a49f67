"""The settings that every target has."""

import re
import shlex
import unicodedata
from pathlib import Path
from typing import ClassVar, Self

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from tritonup.front.companion import PORT_OFFSET, Companion
from tritonup.rollout.arguments import USUAL_CACHE_BYTES
from tritonup.settings.values import Aliases, Duration, Names, Variables, parse_size, structured
from tritonup.targets import TARGETS, Feature

_LOOKS_SECRET = re.compile(
    r"(^|_)(TOKEN|KEY|APIKEY|SECRET|PASSWORD|PASSWD|CREDENTIALS?)($|_)", re.I
)


class Settings(BaseModel):
    """A stack's configuration. Each field's key is its name in camel case."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        validate_default=True,
        hide_input_in_errors=True,
    )

    on_this_computer: ClassVar[bool] = False

    target: str = Field(description="Where the models are served.")
    model_repository: Path = Field(
        default=Path("model_repository"),
        description="The Triton model repository, relative to the project's folder.",
    )
    models: Names = Field(
        default=(),
        description="The models to serve, as a list or separated by commas; all when unset. "
        "An ensemble's members are served with it.",
    )
    app: Path | None = Field(
        default=None,
        description="A PyTriton script to serve in place of the model repository, relative to "
        "the project's folder.",
    )
    app_folder: Path | None = Field(
        default=None,
        description="The folder that is deployed with `app`, and in which it runs; by default "
        "the script's own.",
    )
    app_args: tuple[str, ...] = Field(
        default=(),
        description="The script's arguments, as a list or as in a shell. Secrets belong in `env`.",
    )
    app_exclude: Names = Field(
        default=(), description="The app's files that are not deployed, such as `data, *.ckpt`."
    )
    env: Variables = Field(
        default={},
        description="Environment variables for the models. Set a secret one with "
        "`pulumi config set --secret --path env.HF_TOKEN`.",
    )
    skip_proof: Names = Field(
        default=(),
        description="The models that `pulumi up` loads without sending them a [test request]"
        "(../guides/models.md#sample-requests). Each `pulumi up` warns of them.",
    )
    response_cache_size: ByteSize = Field(
        default=f"{USUAL_CACHE_BYTES >> 20}MiB",  # type: ignore[assignment]
        description="The memory for the answers of the models that turn on the [response cache]"
        "(../guides/model-configs.md#the-response-cache). From 1KiB to 64GiB.",
    )
    openai: bool = Field(
        default=False,
        description="Whether to serve [OpenAI's API](../guides/openai.md) too, at the output "
        "`openaiBaseUrl`. SageMaker has an adapter instead.",
    )
    model_aliases: Aliases = Field(
        default={},
        description="With `openai`, more names for the models that the stack serves, such as "
        "`gpt-4o-mini: smollm`.",
    )

    _env_encrypted: bool = PrivateAttr(default=False)

    @field_validator("app_args", mode="before")
    @classmethod
    def _words(cls, value: object) -> object:
        value = structured(value)
        words = value if isinstance(value, list | tuple) else shlex.split(str(value))
        if any(isinstance(word, dict | list) or "\0" in str(word) for word in words):
            raise ValueError("must be a flat list of words")
        return tuple(str(word).lower() if isinstance(word, bool) else str(word) for word in words)

    @field_validator("skip_proof")
    @classmethod
    def _composed(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(unicodedata.normalize("NFC", name) for name in names)  # As models' names are.

    @field_validator("response_cache_size", mode="wrap")
    @classmethod
    def _cache_size(cls, value: object, parse: ValidatorFunctionWrapHandler) -> ByteSize:
        return parse_size(value, parse, most_gib=64)

    @model_validator(mode="after")
    def _app_can_run(self) -> Self:
        if self.app and self.target in TARGETS and Feature.APP in TARGETS[self.target].lacks:
            raise ValueError(TARGETS[self.target].lacks[Feature.APP])
        return self

    @model_validator(mode="after")
    def _front_can_run(self) -> Self:
        lacks = TARGETS[self.target].lacks if self.target in TARGETS else {}
        if Feature.OPENAI in lacks and (self.openai or self.model_aliases):
            key = "openai" if self.openai else "modelAliases"
            raise ValueError(f"Remove `{key}`. {lacks[Feature.OPENAI]}")
        return self

    def front(self) -> Companion | None:
        """The OpenAI front, if the stack runs one. It reads a repository, which an app lacks."""
        return Companion(self.model_aliases) if self.openai and not self.app else None

    def plain_env(self) -> dict[str, str]:
        """`env` with its values readable. Never log it."""
        return {name: value.get_secret_value() for name, value in self.env.items()}

    def secret_env_names(self) -> frozenset[str]:
        """The variables to keep secret: Pulumi marks the whole map when one value is encrypted."""
        return frozenset(n for n in self.env if self._env_encrypted or _LOOKS_SECRET.search(n))


class ServerSettings(Settings):
    """A target on which tritonup itself starts Triton."""

    port: int = Field(
        default=8000,
        ge=1024,
        le=65533,
        description="The HTTP port. gRPC is on the next one, and metrics on the one after. "
        "Without a gateway, `openai` takes a fourth.",
    )
    load_timeout: Duration = Field(
        default="30m",  # type: ignore[assignment]
        description="How long the models may take to load, downloads of weights included.",
    )

    @model_validator(mode="after")
    def _front_has_a_port(self) -> Self:
        if self.openai and self.port + PORT_OFFSET > 65535:
            raise ValueError("`openai` may need a fourth port, so `port` can be 65532 at most")
        return self
