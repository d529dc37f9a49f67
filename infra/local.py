"""The `local` target: Triton as a process on this computer."""

import hashlib
from pathlib import Path

import pulumi
from pulumi import dynamic

from infra.deployment import Deployment
from infra.dynamic import Props, Provider, changed, plain_errors, report
from tritonup import backends
from tritonup.local import ports, runtime, wheel
from tritonup.local.server import Launch, LocalServer
from tritonup.repository import Release, build_release
from tritonup.settings.local import LocalSettings

_RESTARTS_ON = ("release", "runtime", "port", "env")
_ALSO_RECORDED = ("repository", "models", "loadSeconds")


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
        server = _Server(
            ServerProvider(),
            f"{name}-server",
            {
                "owner": f"{pulumi.get_project()}/{pulumi.get_stack()}/{name}",
                "repository": str(settings.model_repository),
                "models": list(release.selected),
                "release": release.id,
                "runtime": f"{wheel.VERSION}+{portable[:12]}",
                "port": settings.port,
                "env": pulumi.Output.secret(settings.plain_env()),
                "loadSeconds": settings.load_timeout.total_seconds(),
                "healthy": True,
                "logFile": None,
            },
            pulumi.ResourceOptions(parent=self, additional_secret_outputs=["env"]),
        )
        # Through the server, so that after a failed update they still say what serves.
        urls = server.port.apply(lambda port: ports.urls(int(port)))
        self.publish(
            release,
            {
                **{key: urls[key] for key in ports.urls(settings.port)},
                "release": server.release,
                "engines": engines,
                "logFile": server.logFile,
            },
        )


class _Server(dynamic.Resource, module="tritonup", name="LocalServer"):
    port: pulumi.Output[float]
    release: pulumi.Output[str]
    logFile: pulumi.Output[str]


class ServerProvider(Provider):
    """Its import path is in users' state."""

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        # Not random, so that the next `up` finds the server that a killed `pulumi` left behind.
        owner = f"{Path.cwd()}\n{props['owner']}"
        server_id = hashlib.sha256(owner.encode()).hexdigest()[:16]
        return dynamic.CreateResult(server_id, _deploy(LocalServer(server_id), props, None))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        # A dead server stays in the state, since it may have left children and files.
        healthy = LocalServer(id_).healthy(int(props["port"]))
        return dynamic.ReadResult(id_, {**props, "healthy": healthy})

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        keys = (*_RESTARTS_ON, *_ALSO_RECORDED, "healthy")
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, keys)))

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        server = LocalServer(_id)
        if not changed(_olds, _news, _RESTARTS_ON) and server.healthy(int(_news["port"])):
            return dynamic.UpdateResult({**_news, "logFile": str(server.log)})
        return dynamic.UpdateResult(_deploy(server, _news, _launch(_olds)))

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        LocalServer(_id).destroy()


def _deploy(server: LocalServer, props: Props, previous: Launch | None) -> Props:
    release = build_release(Path(props["repository"]), props["models"], expect=props["release"])
    server.deploy(release, _launch(props), report, previous=previous)
    return {**props, "logFile": str(server.log)}


def _launch(props: Props) -> Launch:
    return Launch(int(props["port"]), props.get("env") or {}, props["loadSeconds"])
