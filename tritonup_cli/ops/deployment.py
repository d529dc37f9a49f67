"""What a stack has deployed, and the way to it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from tritonup.errors import TritonupError, UnreachableError
from tritonup.ops.server import Server, reading
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.stack import Stack

if TYPE_CHECKING:
    from tritonup.kubernetes.site import Site

# The first of these that a stack has tells its target, even if its file has changed since.
_TELLING_OUTPUTS = {
    "endpointName": "sagemaker",
    "kubeContext": "kubernetes",
    "dropletId": "digitalocean",
    "logFile": "local",
    "apiKey": "ssh",
}


@dataclass(frozen=True)
class Deployment:
    stack: Stack
    target: str
    outputs: Mapping[str, Any]

    @classmethod
    def of(cls, stack: Stack) -> Self:
        files = GuardedStack(stack)
        try:
            outputs = stack.outputs()
        except TritonupError:
            files.require_file()
            raise
        told = (target for key, target in _TELLING_OUTPUTS.items() if outputs.get(key))
        target = next(told, None) or _held_target(files) or files.target
        if target == "kubernetes" and not outputs.get("kubeContext"):
            outputs = _unproved_site(files)
        return cls(stack, target, outputs)

    def site(self) -> "Site":
        """Of a `kubernetes` stack."""
        from tritonup.kubernetes.site import Site

        self.require("kubeContext")
        return Site.of(self.outputs)

    def require(self, output: str) -> Any:
        if not self.outputs.get(output):
            raise TritonupError(
                f"The stack `{self.stack.name}` serves nothing. Run `pulumi up` first."
            )
        return self.outputs[output]

    @contextmanager
    def reach(self, *, wait: float = 0) -> Iterator[Server]:
        """The server, through SSH if its ports are closed to this computer. SSH gets `wait` s."""
        self.require("httpUrl")
        if self.target == "kubernetes":
            from tritonup.kubernetes.forward import Chooser, forwarded

            with forwarded(site := self.site(), Chooser(site)) as server:
                yield server
            return
        server = Server.from_outputs(self.outputs)
        with ExitStack() as held:
            if obstacle := _obstacle(server):
                if not server.api_key:
                    raise UnreachableError(obstacle)
                try:
                    server = held.enter_context(self._through_ssh(server, wait))
                except TritonupError as error:
                    raise UnreachableError(f"{obstacle} SSH fails too: {error}") from None
                if _obstacle(server):
                    raise UnreachableError(
                        "The host is up, but its gateway does not answer. "
                        "`tritonup logs --source gateway` says why, and `pulumi up` starts it."
                    )
            yield server

    @contextmanager
    def _through_ssh(self, server: Server, wait: float) -> Iterator[Server]:
        """Still to the gateway, which always lets the host's own loopback in."""
        # Fabric is slow to import, and seldom needed.
        from provisioning.connection import connect
        from tritonup_cli.hosts import access_of

        first = urlsplit(server.http_url).port or 443
        with connect(access_of(self.stack, self.outputs), wait=wait) as remote, ExitStack() as held:
            http, grpc, metrics = (
                f"127.0.0.1:{held.enter_context(remote.forward(first + n))}" for n in range(3)
            )
            urls = {"http_url": f"https://{http}", "metrics_url": f"https://{metrics}/metrics"}
            yield replace(server, grpc_url=grpc, **urls)


def _held_target(stack: GuardedStack) -> str | None:
    """Of a first `up` that failed, and so left no outputs."""
    return next(("sagemaker" if one.endpoint_name else one.cloud for one in stack.held), None)


def _unproved_site(stack: GuardedStack) -> dict[str, Any]:
    """A first `up` that failed has left pods that are in no output, and their log is wanted."""
    resources = (json.loads(stack.state or "{}").get("deployment") or {}).get("resources") or ()
    sites = (one["outputs"] for one in resources if "landmarks" in one.get("outputs", ()))
    return dict(next(sites, {}))


def _obstacle(server: Server) -> str | None:
    with reading(server) as reader:
        try:
            shut_out = reader.liveness().status_code == 403
        except UnreachableError as error:
            return str(error)
    return "This computer's address is not in `allowedCidrs`." if shut_out else None
