"""What the guard's commands want of a stack. Its file or its state may be broken or missing."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard import words
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity
from tritonup.guard.servers import RentedServer
from tritonup.settings.parse import LIMITS
from tritonup.settings.stack_file import load_yaml
from tritonup.stack import Stack
from tritonup.state import RecordedDeployment, StackState
from tritonup.targets import TARGETS, recorded_in


class GuardedStack:
    """Reads the stack once, so make a new one for each piece of work."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.name = stack.name.rpartition("/")[2]

    @cached_property
    def target(self) -> str:
        return (self.config("target") or "").strip().lower()

    @cached_property
    def recorded(self) -> list[RecordedDeployment]:
        return recorded_in(self.parsed_state)

    @property
    def clouds(self) -> set[str]:
        """Those in the state. `target` counts only without any, since it may have changed."""
        named = TARGETS[self.target].cloud if self.target in TARGETS else None
        recorded = {one.cloud for one in self.recorded if one.cloud}
        return recorded or ({named.name} if named else set())

    @property
    def cloud(self) -> str | None:
        """`None` unless it is known to be exactly one."""
        return next(iter(self.clouds)) if len(self.clouds) == 1 else None

    @property
    def rents_nothing(self) -> bool:
        """False for an unknown target, and where limits show that a former one may rent."""
        names = (str(key).rpartition(":")[2] for key in self._config)
        doubt = self.state is None and any(name in (*LIMITS, "guardToken") for name in names)
        return self.target in TARGETS and not self.clouds and not doubt

    def require_target(self) -> None:
        """Without a deployment in the state, only a valid target says where one could be."""
        if not self.recorded and self.target not in TARGETS:
            self.stack.settings()  # Raises, and says what is wrong with the file.

    def require_file(self) -> None:
        """A mistyped name must not pass for a stack that has no server."""
        if not self.stack.project.stack_file(self.name).exists():
            self.stack.settings()  # Raises, with the nearest name.

    def config(self, key: str) -> str | None:
        """One value, without judging the others. Only an encrypted one takes Pulumi."""
        spellings = [key] if ":" in key else [f"{name}:{key}" for name in self._project_names]
        full_key = next((one for one in spellings if one in self._config), spellings[0])
        value = self._config.get(full_key, self._config.get(key))
        if isinstance(value, dict):
            doing = f"decrypt `{key}` of the stack `{self.name}`"
            value = self.stack.pulumi("config", "get", full_key, doing=doing, timeout=30)
        return str(value).strip() if value else None

    @cached_property
    def state(self) -> str | None:
        """With its secrets encrypted, or `None` if it cannot be read."""
        with suppress(TritonupError, ValueError):
            text = self.stack.pulumi("stack", "export", doing="read the state", timeout=30)
            StackState(text)
            return text
        return None

    @cached_property
    def parsed_state(self) -> StackState:
        return StackState(self.state or "{}")

    @property
    def plain_outputs(self) -> dict[str, Any]:
        return self.parsed_state.outputs

    def is_named_in(self, identity: Identity) -> bool:
        return identity.project in self._project_names and identity.stack == self.name

    def holds(self, identity: Identity) -> bool:
        """Whether the state has this deployment, whatever the stack was called when it began."""
        return any(one.deployment_id == identity.deployment_id for one in self.recorded)

    def may_own(self, identity: Identity) -> bool:
        return self.holds(identity) or self.is_named_in(identity)

    def own(self, servers: Sequence[RentedServer]) -> list[RentedServer]:
        """This stack's among `servers`, to show: without a state, it goes by name.

        A teammate's stack may have the same name, so whatever changes a server asks `holds` too.
        """
        if self.state is not None:
            return [server for server in servers if self.holds(server.identity)]
        named = [server for server in servers if self.is_named_in(server.identity)]
        ids = sorted({server.identity.deployment_id for server in named})
        if len(ids) > 1:
            raise GuardError(
                f"The state of `{self.name}` cannot be read, and the deployments {', '.join(ids)} "
                "all have its name. Check `pulumi stack ls`, or name one with --deployment ID."
            )
        return named

    def doubt(self, server: RentedServer, outcome: str = "tritonup leaves it alone") -> str:
        """Why a server that has this stack's name may be somebody else's."""
        why = "the state cannot be read" if self.state is None else "is not in its state"
        return (
            f"The {server.name}, started at {words.moment(server.started)}, has the name of the "
            f"stack `{self.name}`, but {why}. It may be somebody else's, so {outcome}."
        )

    def require_none_among(self, servers: Sequence[RentedServer]) -> None:
        """For a stack with no known deployment: raise unless it is certain that it has none."""
        self.require_file()
        self.require_target()
        if self.state is None:
            alike = "".join(
                f"\nThe {one.name} of {one.identity} has the id {one.identity.deployment_id}."
                for one in servers
                if one.identity.stack == self.name
            )
            raise GuardError(
                f"The state of `{self.name}` cannot be read, so it may have a server, though none "
                f"has the name {self.stack.project.name}/{self.name}. Check `pulumi stack ls`, or "
                f"find its id with `tritonup reap --dry-run` and add --deployment ID.{alike}"
            )
        for one in servers:
            if self.is_named_in(one.identity):
                raise GuardError(
                    f"{self.doubt(one)} If it is yours, add "
                    f"`--deployment {one.identity.deployment_id}`."
                )

    @cached_property
    def _project_names(self) -> list[str]:
        """Renaming a project leaves its former name on the keys of its stacks' files."""
        keys = (str(key) for key in self._config)
        former = [key.removesuffix(":target") for key in keys if key.endswith(":target")]
        return [self.stack.project.name, *former]

    @cached_property
    def _config(self) -> dict[str, Any]:
        with suppress(TritonupError, OSError):
            config = load_yaml(self.stack.project.stack_file(self.name)).get("config")
            return config if isinstance(config, dict) else {}
        return {}
