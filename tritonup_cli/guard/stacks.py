"""What the guard's commands want of a stack. Its file or its state may be broken or missing."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard import words
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity
from tritonup.guard.servers import Server
from tritonup.settings.stack_file import load_yaml
from tritonup_cli.stack import Stack

DIGITALOCEAN, AWS = "digitalocean", "aws"
_CLOUDS = {"digitalocean": DIGITALOCEAN, "sagemaker": AWS}


class GuardedStack:
    """Reads the stack once, so make a new one for each piece of work."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.name = stack.name.rpartition("/")[2]

    @cached_property
    def target(self) -> str:
        return (self.config("target") or "").strip().lower()

    @property
    def cloud(self) -> str | None:
        return _CLOUDS.get(self.target)

    @property
    def rents_nothing(self) -> bool:
        """False for a stack whose target cannot be read."""
        return bool(self.target) and self.cloud is None

    def require_file(self) -> None:
        """A mistyped name must not pass for a stack that has no server."""
        if not self.stack.project.stack_file(self.name).exists():
            self.stack.settings()  # Raises, with the nearest name.

    def config(self, key: str) -> str | None:
        """One value, without judging the others. Only an encrypted one takes Pulumi."""
        full_key = key if ":" in key else f"{self.stack.project.name}:{key}"
        value = self._config.get(full_key, self._config.get(key))
        if isinstance(value, dict):
            doing = f"decrypt `{key}` of the stack `{self.name}`"
            value = self.stack.pulumi("config", "get", full_key, doing=doing, timeout=30)
        return str(value).strip() if value else None

    @cached_property
    def state(self) -> str | None:
        """With its secrets encrypted, or `None` if it cannot be read."""
        with suppress(TritonupError):
            return self.stack.pulumi("stack", "export", doing="read the state", timeout=30)
        return None

    @cached_property
    def plain_outputs(self) -> dict[str, Any]:
        with suppress(ValueError):
            deployment = json.loads(self.state or "{}").get("deployment") or {}
            for resource in deployment.get("resources") or ():
                if resource.get("type") == "pulumi:pulumi:Stack":
                    return dict(resource.get("outputs") or {})
        return {}

    def is_named_in(self, identity: Identity) -> bool:
        return (identity.project, identity.stack) == (self.stack.project.name, self.name)

    def holds(self, identity: Identity) -> bool:
        """Whether the state has this deployment. A failed `up` leaves the id in no output."""
        held = re.search(f"(?<![0-9a-f]){identity.deployment_id}(?![0-9a-f])", self.state or "")
        return self.is_named_in(identity) and held is not None

    def own(self, servers: Sequence[Server]) -> list[Server]:
        """This stack's among `servers`, to show: without a state, it goes by name.

        A teammate's stack may have the same name, so whatever changes a server asks `holds` too.
        """
        named = [server for server in servers if self.is_named_in(server.identity)]
        if self.state is not None:
            return [server for server in named if self.holds(server.identity)]
        ids = sorted({server.identity.deployment_id for server in named})
        if len(ids) > 1:
            raise GuardError(
                f"The state of `{self.name}` cannot be read, and the deployments {', '.join(ids)} "
                "all have its name. Mend the state, or name one with --deployment ID."
            )
        return named

    def doubt(self, server: Server, outcome: str = "it stays") -> str:
        """Why a server that has this stack's name may be somebody else's."""
        why = "the state cannot be read" if self.state is None else "is not in its state"
        return (
            f"The {server.name}, started at {words.moment(server.started)}, has the name of the "
            f"stack `{self.name}`, but {why}. It may be somebody else's, so {outcome}."
        )

    @cached_property
    def _config(self) -> dict[str, Any]:
        with suppress(TritonupError, OSError):
            config = load_yaml(self.stack.project.stack_file(self.name)).get("config")
            return config if isinstance(config, dict) else {}
        return {}
