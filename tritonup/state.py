"""Read a stack's state, as `pulumi stack export` prints it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class RecordedDeployment:
    """A rented deployment, and where its servers are. Its id outlasts every name and setting."""

    deployment_id: str
    cloud: str | None = None
    server_ids: tuple[str, ...] = ()
    account_id: str | None = None
    region: str | None = None


class StackState:
    """Secrets are readable if the export shows them. Raises `ValueError` for any other text."""

    def __init__(self, text: str = "{}") -> None:
        deployment = json.loads(text, object_hook=_revealed).get("deployment") or {}
        self.resources: list[Json] = deployment.get("resources") or []

    def of_type(self, pulumi_type: str) -> list[Json]:
        return [one for one in self.resources if one.get("type") == pulumi_type]

    def dynamic(self, name: str) -> list[Json]:
        """The dynamic resources of ours that have this class name."""
        return self.of_type(f"pulumi-python:dynamic/tritonup:{name}")

    @property
    def outputs(self) -> Json:
        return next((one.get("outputs") or {} for one in self.of_type("pulumi:pulumi:Stack")), {})


def _revealed(value: Json) -> Any:
    """Pulumi writes a secret as a signature and the value's JSON."""
    if len(value) == 2 and isinstance(value.get("plaintext"), str):
        with suppress(ValueError):
            return json.loads(value["plaintext"], object_hook=_revealed)
    return value
