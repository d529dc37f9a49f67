"""Triton on a host that SSH reaches, whoever owns it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import pulumi

from infra import keys, public_certificate
from infra.deployment import front_of, release_props
from infra.host_resources import HostClaim, HostServer
from provisioning import layout, rsync, templates, triton
from provisioning.variables import require_deliverable
from provisioning.versions import version_of
from tritonup import backends
from tritonup.errors import DeployError, RepositoryError, SettingsError
from tritonup.front import companion
from tritonup.images import image_for
from tritonup.repository import Release
from tritonup.rollout.changes import manifest_of, reload_obstacles, to_rows
from tritonup.settings.host import HostSettings


def check_deployable(
    settings: HostSettings, release: Release, *, gpu: bool = True, own_key: bool = True
) -> None:
    """Refuse what would fail on any host. `own_key` is for a login with a key from the state."""
    if lack := rsync.lacking(own_key=own_key):
        raise DeployError(lack)
    if not gpu and "tensorrt" in release.backends:
        raise RepositoryError("TensorRT needs a GPU. Leave its models out, or set `gpu` to true.")
    _image(settings, release, gpu)
    require_deliverable(settings.plain_env())
    if set(range(settings.port, settings.port + 3)) & set(layout.TRITON_PORTS):
        raise SettingsError(
            f"Triton itself has the ports {layout.HTTP_PORT} to {layout.METRICS_PORT} on the "
            "host. Choose another `port`."
        )
    if settings.front() and layout.FRONT_PORT in range(settings.port, settings.port + 3):
        raise SettingsError(
            f"The OpenAI front has port {layout.FRONT_PORT} on the host. Choose another `port`."
        )


class TritonHost(pulumi.ComponentResource):
    """Provisions a host, and serves a release there behind TLS and an API key.

    `access` has the keys that `Access.from_props` reads. `address` is where clients find the host,
    if that is not the address in `access`. A `rented` host is left as it is on delete.
    `server` makes the resource that deploys, from the arguments of `HostServer`.
    """

    outputs: Mapping[str, pulumi.Output[Any]]

    def __init__(
        self,
        name: str,
        *,
        settings: HostSettings,
        release: Release,
        access: Mapping[str, pulumi.Input[Any]],
        machine_id: pulumi.Input[str],
        rented: bool,
        gpu: bool = True,
        address: pulumi.Input[str] | None = None,
        server: Callable[
            [str, Mapping[str, Any], pulumi.ResourceOptions], pulumi.Resource
        ] = HostServer,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        check_deployable(settings, release, gpu=gpu, own_key="privateKey" in access)
        super().__init__("tritonup:index:TritonHost", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        address = access["address"] if address is None else address
        authority = keys.CertificateAuthority(f"{name}-ca", opts=child)
        identity = keys.ServerCertificate(
            f"{name}-certificate",
            authority=authority,
            address=address,
            domain=settings.domain,
            keepers={"machine": machine_id},
            opts=child,
        )
        api_key = keys.ApiKey(
            f"{name}-api-key", keepers={"version": settings.api_key_version}, opts=child
        )
        # A resource each, so that one key's change leaves the others as they are.
        named_keys = {
            key.name: keys.ApiKey(
                f"{name}-api-key-{key.name}", keepers={"version": key.version}, opts=child
            ).value
            for key in settings.api_keys
        }
        on_host = pulumi.ResourceOptions(
            parent=self,
            depends_on=opts.depends_on if opts else None,
            additional_secret_outputs=["access"] if "privateKey" in access else None,
        )
        host = {
            "access": dict(access),
            "machineId": machine_id,
            "owner": authority.id,
            "stack": f"{pulumi.get_project()}/{pulumi.get_stack()}",
        }
        # A resource of its own, so that `destroy` also cleans up after a first `up` that failed.
        token = "rented" if rented else HostClaim(f"{name}-claim", host, on_host).id
        front = front_of(settings, release)
        serving = server(
            f"{name}-server",
            {
                **host,
                "token": token,
                "rented": rented,
                "gpu": gpu,
                **release_props(settings, release),
                **_content(release, gpu=gpu, native_vllm=gpu or bool(settings.image)),
                **(front.props() if front else {}),
                "image": _image(settings, release, gpu),
                "toolkitRepository": settings.toolkit_repository,
                # As text, since Pulumi drops a map's empty values and names that start with `__`.
                "env": pulumi.Output.secret(json.dumps(settings.plain_env(), sort_keys=True)),
                "secretNames": sorted(settings.secret_env_names()),
                "loadSeconds": settings.load_timeout.total_seconds(),
                "address": address,
                "port": settings.port,
                "allowedCidrs": list(settings.allowed_cidrs),
                "maxRequestBytes": int(settings.max_request_size),
                "apiKey": api_key.value,
                "apiKeys": pulumi.Output.secret(named_keys) if named_keys else None,
                "keyLimits": [
                    [key.name, key.requests_per_minute]
                    for key in settings.api_keys
                    if key.requests_per_minute
                ],
                **public_certificate.gateway_props(settings, authority.certificate),
                "certificate": identity.certificate,
                "certificateKey": identity.private_key,
            },
            on_host,
        )
        # All through the server, so that after a failed update they still say what serves.
        published = (*HostServer.PUBLISHED, *(["apiKeys"] if named_keys else []))
        self.outputs = {key: getattr(serving, key) for key in published}
        where = {"access": dict(access), "machineId": machine_id, "address": address}
        after = on_host.merge(pulumi.ResourceOptions(depends_on=[serving]))
        self.outputs = public_certificate.obtain(
            name, settings, {**where, "rented": rented}, self.outputs, after
        )
        if front:
            base_url = pulumi.Output.concat(self.outputs["httpUrl"], "/v1")
            self.outputs = {**self.outputs, companion.OUTPUT: base_url}
        self.register_outputs(dict(self.outputs))


def _image(settings: HostSettings, release: Release, gpu: bool) -> str:
    return settings.image or image_for(release.backends, gpu=gpu).name


def _content(release: Release, *, gpu: bool, native_vllm: bool) -> dict[str, Any]:
    """What tells a preview which models change, and whether Triton must restart."""
    obstacles = reload_obstacles(release, gpu=gpu, native_vllm=native_vllm)
    portable = sorted(set(release.backends) & set(backends.PORTABLE))
    installed = [*release.requirements, *(f"apt {name}" for name in release.system_packages)]
    blank = triton.service_files(image="", entrypoint="", portable=(), gpu=True, env={})
    return {
        "manifest": to_rows(manifest_of(release if gpu else release.on_cpu())),
        "obstacles": [list(pair) for pair in obstacles.items()],
        # A hash, since an index's URL may hold a password.
        "requirements": hashlib.sha256("\n".join(installed).encode()).hexdigest()[:12],
        "portable": {name: backends.digest([name])[:12] for name in portable},
        # These change when a newer tritonup would put other files on the host.
        "recipe": templates.digest()[:12],
        "tritonRecipe": version_of(blank),
    }
