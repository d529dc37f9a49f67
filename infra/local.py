"""The `local` target: Triton as a process on this computer."""

from __future__ import annotations

import hashlib
import json
import secrets
from typing import TYPE_CHECKING

import pulumi
from pulumi import dynamic

from infra.deployment import Deployment, front_of, release_props
from infra.dynamic import InPlaceProvider, Props, Provider, changed, plain_errors, planned, report
from tritonup import backends
from tritonup.app.release import ENGINE, rebuild
from tritonup.front import companion
from tritonup.repository import Release
from tritonup.rollout.changes import UpdatePlan, manifest_of, reload_obstacles, to_rows
from tritonup.targets.local import ports, runtime, wheel

if TYPE_CHECKING:
    from tritonup.targets.local.server import Launch, LocalServer
    from tritonup.targets.local.settings import LocalSettings

_RESTARTS_ON = ("runtime", "requirements", "port", "env", "form", "askedOptions")
_UNHEALTHY = "it or a model is down, or it no longer serves the files that were deployed"
_ALSO_RECORDED = (
    *("healthy", "release", "repository", "models", "app", "skipProof"),
    *("obstacles", "loadSeconds", "secretNames", "front", "frontDown"),
)


class Local(Deployment):
    """Serves a release on loopback."""

    def __init__(
        self,
        name: str,
        *,
        settings: LocalSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        engines = runtime.engines(release)
        super().__init__(name, opts)
        portable = backends.digest(runtime.portable_backends(release))
        requirements = "\n".join(runtime.requirements(release))
        obstacles = reload_obstacles(release, gpu=runtime.has_gpu(), native_vllm=False)
        front = front_of(settings, release)
        claim = _Claim(ClaimProvider(), f"{name}-claim", {}, pulumi.ResourceOptions(parent=self))
        server = _Server(
            ServerProvider(),
            f"{name}-server",
            {
                "claim": claim.id,
                **release_props(settings, release),
                "runtime": f"{wheel.VERSION}+{portable[:12]}",
                "port": settings.port,
                "requirements": hashlib.sha256(requirements.encode()).hexdigest()[:12],
                "manifest": to_rows(manifest_of(release)),
                "obstacles": [list(pair) for pair in obstacles.items()],
                # As text, since Pulumi drops a map's names that start with `__`.
                "env": pulumi.Output.secret(json.dumps(settings.plain_env(), sort_keys=True)),
                "secretNames": sorted(settings.secret_env_names()),
                "loadSeconds": settings.load_timeout.total_seconds(),
                "healthy": True,
                "logFile": None,
                **({"bound": None} if release.app else {}),
                **(front.props() if front else {}),
            },
            pulumi.ResourceOptions(parent=self, additional_secret_outputs=["env"]),
        )
        # Through the server, so that after a failed update they still say what serves.
        urls = server.port.apply(lambda port: ports.urls(int(port)))
        base_url = server.port.apply(lambda port: ports.base_url(int(port)))
        self.publish(
            release,
            {
                **{key: urls[key] for key in ports.urls(settings.port)},
                **({companion.OUTPUT: base_url} if front else {}),
                "release": server.release,
                "engines": server.bound.apply(lambda names: dict.fromkeys(names or (), ENGINE))
                if release.app
                else server.release.apply(lambda _: engines),
                "logFile": server.logFile,
            },
        )


class _Server(dynamic.Resource, module="tritonup", name="LocalServer"):
    port: pulumi.Output[float]
    release: pulumi.Output[str]
    logFile: pulumi.Output[str]
    bound: pulumi.Output[list[str] | None]


class _Claim(dynamic.Resource, module="tritonup", name="LocalClaim"):
    """The server's id. It is in the state before anything starts, so that `up` and `destroy` also
    find a server that a killed `pulumi` left behind."""


class ClaimProvider(InPlaceProvider):
    """Its import path is in users' state."""

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), {})

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        _server(_id).destroy()


class ServerProvider(Provider):
    """Its import path is in users' state. Deleting is the claim's job."""

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["claim"], _deploy(_server(props["claim"]), props))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        # A dead server stays in the state, since it may have left children and files.
        server, port = _server(id_), int(props["port"])
        outs = {**props, "healthy": server.healthy(port)}
        if props.get("front"):
            outs["frontDown"] = not server.front.listening(port)
        return dynamic.ReadResult(id_, outs)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        old, new = map(companion.Companion.of, (_olds, _news))
        about_front = companion.preview(None if new and _olds.get("frontDown") else old, new)
        if words := "\n".join(filter(None, (str(_plan(_olds, _news)), *about_front))):
            report(words)
        keys = (*_RESTARTS_ON, *_ALSO_RECORDED)
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, keys)))

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        restart = bool(_plan(_olds, _news).restarts_because)
        return dynamic.UpdateResult(_deploy(_server(_id), _news, _launch(_olds), restart))


def _plan(olds: Props, news: Props) -> UpdatePlan:
    fault = _UNHEALTHY if changed(olds, news, ["healthy"]) else ""
    return planned(olds, news, changed(olds, news, _RESTARTS_ON), fault)


def _deploy(
    server: LocalServer, props: Props, previous: Launch | None = None, restart: bool = False
) -> Props:
    release = rebuild(props)
    asked = server.deploy(release, _launch(props), report, previous=previous, restart=restart)
    return {**props, "logFile": str(server.log), **({"bound": asked} if release.app else {})}


def _server(server_id: str) -> LocalServer:
    from tritonup.targets.local.server import LocalServer  # Slow, and the program needs none.

    return LocalServer(server_id)


def _launch(props: Props) -> Launch:
    from tritonup.targets.local.server import Launch

    return Launch(
        int(props["port"]),
        json.loads(props["env"]),
        props["loadSeconds"],
        props.get("secretNames") or (),
        companion.Companion.of(props),
    )
