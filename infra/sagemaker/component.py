"""The endpoint, and the order in which its parts are made.

name → guard ───────────────┐        ┌→ endpoint ─┐
name → archives → model → config → lease → watch ─┴→ proof → autoscaling
"""

from typing import Any

import pulumi
import pulumi_aws as aws

from infra.deployment import Deployment, release_props
from infra.sagemaker import guard, providers
from infra.sagemaker.model import configure
from infra.sagemaker.preview import Preview
from infra.sagemaker.site import EndpointContext, find_account
from tritonup.guard import month_id
from tritonup.repository import Release
from tritonup.targets.sagemaker.endpoint import log_group, scaling_id, variant_name
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.rollout import validate_samples
from tritonup.targets.sagemaker.serving import plan_serving
from tritonup.targets.sagemaker.settings import SageMakerSettings


class SageMaker(Deployment):
    """Serves a release on a SageMaker endpoint that deletes itself at its limits."""

    def __init__(
        self,
        name: str,
        *,
        settings: SageMakerSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        account = find_account(settings)
        image = choose_image(settings, account.region)
        serving = plan_serving(release, image, settings)
        validate_samples(release, serving.signatures)
        preview = Preview(account, settings)
        super().__init__(name, opts)
        for notice in serving.notices:
            pulumi.log.info(notice, self)

        own = pulumi.ResourceOptions(parent=self)
        where = {"account": providers.account_props(account)}
        named = providers.Name(
            providers.NameProvider(),
            f"{name}-name",
            {**where, "stack": pulumi.get_stack(), "name": None},
            own,
        )
        provider = aws.Provider(
            f"{name}-aws",
            region=account.region,
            profile=account.profile,
            # A refresh in another account would find nothing, and drop it all from the state.
            allowed_account_ids=[account.id],
            default_tags=pulumi.Config("aws").get_object("defaultTags"),
            # `named` refuses another account or region, which the state must not learn first.
            opts=own.merge(pulumi.ResourceOptions(depends_on=[named])),
        )
        checked_name = preview.affordable(named.id, named.name, self)
        site = EndpointContext(self, name, account, provider, named.id, checked_name)
        configured = configure(site, settings, release, image, serving)

        found_by = {**where, "endpoint": site.name, "deploymentId": site.deployment_id}
        lease = providers.Lease(
            providers.LeaseProvider(),
            f"{name}-lease",
            {
                **found_by,
                "config": preview.announced(configured.config_name, self),
                "order": providers.order_props(
                    settings, preview.price.hourly_usd, preview.month_id, preview.job
                ),
                "tags": None,
                "attempt": None,
            },
            own.merge(pulumi.ResourceOptions(depends_on=guard.arm(site, settings, preview.month))),
        )
        endpoint = aws.sagemaker.Endpoint(
            f"{name}-endpoint",
            name=site.name,
            endpoint_config_name=configured.config_name,
            tags=lease.tags,
            # The guard keeps its ledger in the tags. And the provider's own delete would give up
            # on an endpoint that is still being created or updated.
            opts=site.after(lease).merge(
                pulumi.ResourceOptions(ignore_changes=["tags", "tagsAll"], deleted_with=lease)
            ),
        )
        secret_values = [settings.plain_env()[key] for key in serving.secret_names]
        step = {**found_by, "attempt": lease.attempt, "hide": pulumi.Output.secret(secret_values)}
        watch = providers.Watch(
            providers.WatchProvider(),
            f"{name}-watch",
            {
                **step,
                "instanceType": settings.instance_type,
                "replicas": settings.replicas,
                "tags": lease.tags,
            },
            own,
        )
        for_clients: dict[str, Any] = {
            "endpointName": site.name,
            "region": account.region,
            "signatures": serving.signatures,
            **({"targetModels": serving.target_models} if serving.target_models else {}),
            **({"awsProfile": account.profile} if account.profile else {}),
        }
        proof = providers.Proof(
            providers.ProofProvider(),
            f"{name}-proof",
            {
                **step,
                **release_props(settings, release),
                "client": for_clients,
                "keys": configured.keys,
            },
            own.merge(pulumi.ResourceOptions(depends_on=[endpoint, watch])),
        )
        if settings.most_replicas > settings.replicas:
            _autoscale(site, settings, after=proof)

        served = {
            **for_clients,
            "models": list(release.selected),
            "engines": serving.engines,
            "hourlyUsd": round(preview.price.hourly_usd * settings.replicas, 4),
        }
        self.publish(
            release,
            {
                # Through the proof, so that after a failed update they still say what serves.
                **{key: _once(proof.release, value) for key, value in served.items()},
                "endpointName": site.name,
                "region": account.region,
                "release": proof.release,
                "expiresAt": preview.expiry(proof.release),
                "deploymentId": site.deployment_id,
                "logGroup": site.name.apply(log_group),
                **({month_id.OUTPUT: preview.month_id} if preview.month_id else {}),
            },
        )


def _once(ready: pulumi.Output[str], value: Any) -> pulumi.Output[Any]:
    return ready.apply(lambda _: value)


def _autoscale(
    site: EndpointContext, settings: SageMakerSettings, *, after: pulumi.Resource
) -> None:
    variant = variant_name(settings.instance_type)
    target = aws.appautoscaling.Target(
        f"{site.prefix}-scaling",
        service_namespace="sagemaker",
        resource_id=site.name.apply(lambda name: scaling_id(name, variant)),
        scalable_dimension="sagemaker:variant:DesiredInstanceCount",
        min_capacity=settings.replicas,
        max_capacity=settings.most_replicas,
        tags=site.tags,
        opts=site.after(after),
    )
    aws.appautoscaling.Policy(
        f"{site.prefix}-scaling",
        name=site.name,
        service_namespace=target.service_namespace,
        resource_id=target.resource_id,
        scalable_dimension=target.scalable_dimension,
        policy_type="TargetTrackingScaling",
        target_tracking_scaling_policy_configuration={
            "target_value": settings.invocations_per_replica,
            "predefined_metric_specification": {
                "predefined_metric_type": "SageMakerVariantInvocationsPerInstance"
            },
            # An instance takes minutes to start, so it is given up reluctantly.
            "scale_out_cooldown": 120,
            "scale_in_cooldown": 600,
        },
        opts=site.after(),
    )
