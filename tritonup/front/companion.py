"""What a target needs to know to run the front. A provider's diff imports it, so it is light."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tritonup.openai import shipping

OUTPUT = "openaiBaseUrl"
PORT_OFFSET = 3
"""Where there is no gateway, the front has the port after Triton's three."""
DRAIN_SECONDS = 600
"""How long a front that was replaced may go on with its requests."""

# What it takes to fetch a tokenizer. The models' other secrets are none of its business.
_NEEDED = re.compile(
    r"(HF|HUGGING_?FACE|SSL_CERT)_.*|.*_(PROXY|CA_BUNDLE)|HOME|XDG_CACHE_HOME|LANG|LC_.*", re.I
)


@dataclass(frozen=True)
class Companion:
    """The front that a stack asks for."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    code: str = field(default_factory=lambda: shipping.digest()[:12])
    """Differs when another tritonup would run other files."""

    @classmethod
    def of(cls, props: Mapping[str, Any]) -> Self | None:
        """The reverse of `props`."""
        return cls(**json.loads(props["front"])) if props.get("front") else None

    def props(self) -> dict[str, str]:
        """For a resource's inputs. As text, since Pulumi drops some of a map's names."""
        fields = {"aliases": dict(self.aliases), "code": self.code}
        return {"front": json.dumps(fields, sort_keys=True)}

    def settings(self) -> str:
        """Its settings file, as one line of ASCII. A running front notices a new one."""
        return json.dumps({"aliases": dict(self.aliases)}, sort_keys=True)


def arguments(
    *, triton_port: int, port: int, repository: str, settings: str, drain: float = DRAIN_SECONDS
) -> list[str]:
    """For Python, in a folder of `shipping.files()`. `triton_port` is gRPC's, on loopback."""
    return [
        *("-m", "tritonup.openai", f"--triton=127.0.0.1:{triton_port}", f"--port={port}"),
        *(f"--repository={repository}", f"--settings={settings}", f"--drain-seconds={drain:g}"),
    ]


def own_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Those of Triton's variables that the front gets too."""
    return {name: value for name, value in env.items() if _NEEDED.fullmatch(name)}


def preview(old: Companion | None, new: Companion | None) -> Sequence[str]:
    """What an update does to the front, in words."""
    if not (old and new):
        return [f"The OpenAI front {'starts' if new else 'stops'}."] if old or new else []
    lines = []
    if old.code != new.code:
        lines.append("A new OpenAI front takes over, and the old one finishes its requests.")
    if names := sorted({name for name, _ in old.aliases.items() ^ new.aliases.items()}):
        lines.append(f"Aliases changed: {', '.join(names)}")
    return lines
