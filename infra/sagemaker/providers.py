"""The dynamic resources of the `sagemaker` target. These providers' paths are in users' state."""

from __future__ import annotations

import re
import secrets
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING

import pulumi
from pulumi import dynamic

from infra.dynamic import InPlaceProvider, Props, Provider, changed, plain_errors, report
from tritonup.errors import SettingsError, TritonupError
from tritonup.guard.ledger import Identity, new_id
from tritonup.targets.sagemaker import quotas, rollout
from tritonup.targets.sagemaker.account import Account, OtherAccountError
from tritonup.targets.sagemaker.endpoint import NamedEndpoint
from tritonup.targets.sagemaker.images import EndpointImage
from tritonup.targets.sagemaker.store import Store

if TYPE_CHECKING:
    from tritonup.targets.sagemaker.settings import SageMakerSettings

_ORDERED = (
    *("instance_type", "replicas", "max_replicas"),
    *("budget_usd", "ttl", "idle_timeout", "monthly_limit_usd", "allow_unlimited_spend"),
    *("monthly_budget_usd", "month_region"),
)


class Name(dynamic.Resource, module="tritonup", name="SageMakerName"):
    """The deployment's id, which is this resource's, and the name of all that it creates."""

    name: pulumi.Output[str]


class NameProvider(Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        deployment_id = new_id()
        words = re.findall("[a-z0-9]+", props["stack"].lower()[:24])
        name = "-".join(["tritonup", *words, deployment_id])
        return dynamic.CreateResult(deployment_id, {**props, "name": name})

    @plain_errors
    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        old, new = _account(_olds), _account(_news)
        if (old.id, old.region) != (new.id, new.region):
            raise SettingsError(
                f"The deployment is in account {old.id}, {old.region}, and cannot move to account "
                f"{new.id}, {new.region}. Go back to the first, or run `pulumi destroy` there."
            )
        return dynamic.DiffResult(changes=False)


class Archives(dynamic.Resource, module="tritonup", name="SageMakerArchives"):
    """The release in the bucket. Old archives go once a new one is proved, or with the bucket."""

    keys: pulumi.Output[list[str]]


class ArchivesProvider(InPlaceProvider):
    id_input = "bucket"

    def apply(self, props: Props) -> Props:
        # Slow to import, and most runs change nothing.
        from tritonup.app.release import rebuild
        from tritonup.targets.sagemaker import packing

        given = props["image"]
        cuda, packages = int(given.get("cuda") or 0) or None, tuple(given.get("packages", ()))
        image = EndpointImage(**{"host": None, **given, "cuda": cuda, "packages": packages})
        archives = packing.pack(rebuild(props), image, report, secrets=props["secrets"])
        return {**props, "keys": Store(_account(props), props["bucket"]).upload(archives, report)}

    @plain_errors
    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        _refuse_another_account(props)
        with suppress(TritonupError):
            stored = Store(_account(props), props["bucket"]).keys()
            props = {**props, "missing": sorted(set(props["keys"]) - set(stored))}
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        if changed(_olds, _news, ("release", "image", "secrets", "fingerprint")) == ["fingerprint"]:
            report(
                "The models have not changed, but this version of tritonup packs them differently "
                "for this image. That updates the endpoint, which serves meanwhile."
            )
        keys = ("account", "fingerprint", "missing")
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, keys)))


class Lease(dynamic.Resource, module="tritonup", name="SageMakerLease"):
    """Is in the state before the endpoint exists, and so can always delete it, by its name."""

    tags: pulumi.Output[dict[str, str]]
    attempt: pulumi.Output[Props]
    """New whenever the endpoint must be watched and proved."""


class LeaseProvider(InPlaceProvider):
    id_input = "endpoint"
    updates_on = ("account", "config", "order", "unproved")

    def apply(self, props: Props) -> Props:
        admission = rollout.admit(_endpoint(props), _order(props), props["config"], report)
        attempt = {
            "id": secrets.token_hex(4),
            "config": props["config"],
            "modified": admission.modified,
        }
        return {**props, "tags": admission.tags, "attempt": attempt}

    @plain_errors
    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        _refuse_another_account(props)
        with suppress(TritonupError):
            proved = rollout.proved_config(_endpoint(props).observe())
            props = {**props, "unproved": proved != props["config"]}
        return dynamic.ReadResult(id_, props)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        endpoint = _endpoint(_props)
        endpoint.delete(report)
        try:
            if budget := _order(_props).budget(endpoint.aws):
                budget.close_missing(None, endpoint.aws.now())
        except TritonupError as error:
            report(f"Warning: {error}")


class Watch(dynamic.Resource, module="tritonup", name="SageMakerWatch"):
    """Runs beside the endpoint's create or update, since nothing runs after one that fails."""


class Proof(dynamic.Resource, module="tritonup", name="SageMakerProof"):
    """Exists once the live endpoint has answered on the release."""

    release: pulumi.Output[str]


class _Step(InPlaceProvider):
    """Runs once for each attempt, and leaves nothing to delete."""

    id_input = "endpoint"
    updates_on: tuple[str, ...] = ("attempt", "release")

    def run(self, props: Props) -> None:
        raise NotImplementedError

    def apply(self, props: Props) -> Props:
        self.run(props)
        return {key: value for key, value in props.items() if key != "hide"}

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        _refuse_another_account(_props)  # A destroy that does not refresh begins here.


class WatchProvider(_Step):
    def run(self, props: Props) -> None:
        endpoint, attempt = _endpoint(props), props["attempt"]
        config, modified = attempt["config"], attempt.get("modified")
        if not rollout.watch(endpoint, config, modified, report, hide=props.get("hide", ())):
            if modified is None:
                with suppress(TritonupError):  # The next `up` or `destroy` closes it, later.
                    rollout.give_back(endpoint, props.get("tags") or {})
            count = int(props["replicas"]) * (1 if modified is None else 2)
            request = quotas.how_to_request(endpoint.account, props["instanceType"], count)
            report(f"SageMaker has not begun. If it answered ResourceLimitExceeded: {request}")


class ProofProvider(_Step):
    updates_on = (*_Step.updates_on, "skipProof")

    def run(self, props: Props) -> None:
        from tritonup.app.release import rebuild  # Slow to import.
        from tritonup.targets.sagemaker.client import SageMakerClient

        endpoint, config = _endpoint(props), props["attempt"]["config"]
        with SageMakerClient.from_outputs(props["client"]) as client:
            release, hide = rebuild(props), props.get("hide", ())
            rollout.confirm(endpoint, config, client, release, report, hide=hide)
        try:
            Store(endpoint.account, endpoint.name).prune(keep=props["keys"])
        except TritonupError as error:
            report(f"{error} They stay until the next update.")


def account_props(account: Account) -> Props:
    profile = {"profile": account.profile} if account.profile else {}
    return {"id": account.id, "region": account.region, **profile}


def image_props(image: EndpointImage) -> Props:
    return asdict(image) | {"packages": list(image.packages)}


def order_props(
    settings: SageMakerSettings,
    instance_usd: float,
    month_id: str | None = None,
    job: str | None = None,
) -> Props:
    """The settings that the guard plans with, none of which is secret."""
    given = {name: value for name in _ORDERED if (value := getattr(settings, name))}
    return {
        "project": pulumi.get_project(),
        "stack": pulumi.get_stack(),
        "instanceUsd": instance_usd,
        **({"monthId": month_id} if month_id else {}),
        **({"job": job} if job else {}),
        "settings": {
            name: f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else value
            for name, value in given.items()
        },
    }


def _order(props: Props) -> rollout.EndpointOrder:
    from tritonup.targets.sagemaker.settings import SageMakerSettings  # A refresh needs none.

    given = props["order"]
    return rollout.EndpointOrder(
        Identity(props["deploymentId"], given["project"], given["stack"]),
        SageMakerSettings.model_validate(given["settings"]),
        given["instanceUsd"],
        given.get("monthId"),
        given.get("job"),
    )


def _account(props: Props) -> Account:
    return Account(**props["account"])


def _refuse_another_account(props: Props) -> None:
    """There, all would seem to be gone. An AWS that does not answer stops nothing."""
    try:
        _account(props).require_signed_in()
    except OtherAccountError:
        raise
    except TritonupError:
        pass


def _endpoint(props: Props) -> NamedEndpoint:
    return NamedEndpoint(_account(props), props["endpoint"], props["deploymentId"])
