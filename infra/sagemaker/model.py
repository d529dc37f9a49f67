"""What an endpoint runs: the archives in a bucket, a role, the model and the endpoint's config."""

import json
from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from infra.deployment import release_props
from infra.sagemaker import providers
from infra.sagemaker.site import EndpointContext
from tritonup.repository import Release
from tritonup.targets.sagemaker import packing, policies
from tritonup.targets.sagemaker.endpoint import log_group, variant_name
from tritonup.targets.sagemaker.images import EndpointImage
from tritonup.targets.sagemaker.serving import SECRET_ARN, SECRET_VERSION, Serving
from tritonup.targets.sagemaker.settings import SageMakerSettings


@dataclass(frozen=True)
class Configured:
    config_name: pulumi.Output[str]
    keys: pulumi.Output[list[str]]
    """Of the archives in the bucket."""


def configure(
    site: EndpointContext,
    settings: SageMakerSettings,
    release: Release,
    image: EndpointImage,
    serving: Serving,
) -> Configured:
    logs = aws.cloudwatch.LogGroup(
        f"{site.prefix}-logs",
        name=site.name.apply(log_group),
        retention_in_days=settings.log_retention_days,
        tags=site.tags,
        opts=site.after(),
    )
    policy = site.name.apply(lambda name: policies.execution(site.account, name, image))
    role, granted = site.role("model", "sagemaker.amazonaws.com", policy)
    keys = _archives(site, settings, release, image, secrets=bool(serving.secret_names))
    several = bool(serving.target_models)
    path = keys.apply(lambda keys: keys[0].rpartition("/")[0] + "/" if several else keys[0])
    # Pulumi names these two, so that a new one can exist before the old one is deleted.
    model = aws.sagemaker.Model(
        f"tritonup-{site.prefix}-model",
        execution_role_arn=role.arn,
        primary_container={
            "image": image.uri,
            "mode": "MultiModel" if several else "SingleModel",
            # AWS's default, spelt out: if only a refresh brought it, it would force a new model.
            "multi_model_config": {"model_cache_setting": "Enabled"} if several else None,
            "model_data_url": pulumi.Output.concat("s3://", site.name, "/", path),
            "environment": {**serving.environment, **_secrets(site, settings, serving)},
        },
        tags=site.tags,
        opts=site.after(granted, logs),
    )
    config = aws.sagemaker.EndpointConfiguration(
        f"tritonup-{site.prefix}-config",
        production_variants=[
            aws.sagemaker.EndpointConfigurationProductionVariantArgs(
                variant_name=variant_name(settings.instance_type),
                model_name=model.name,
                instance_type=settings.instance_type,
                initial_instance_count=settings.replicas,
                inference_ami_version=image.host,
                model_data_download_timeout_in_seconds=settings.download_timeout.seconds,
                container_startup_health_check_timeout_in_seconds=settings.load_timeout.seconds,
            )
        ],
        tags=site.tags,
        opts=site.after(),
    )
    return Configured(config.name, keys)


def _archives(
    site: EndpointContext,
    settings: SageMakerSettings,
    release: Release,
    image: EndpointImage,
    *,
    secrets: bool,
) -> pulumi.Output[list[str]]:
    label = f"{site.prefix}-archives"
    bucket = aws.s3.Bucket(
        label, bucket=site.name, force_destroy=True, tags=site.tags, opts=site.after()
    )
    private = aws.s3.BucketPublicAccessBlock(
        label,
        bucket=bucket.bucket,
        block_public_acls=True,
        block_public_policy=True,
        ignore_public_acls=True,
        restrict_public_buckets=True,
        opts=site.after(),
    )
    encrypted = aws.s3.BucketServerSideEncryptionConfiguration(
        label,
        bucket=bucket.bucket,
        rules=[{"apply_server_side_encryption_by_default": {"sse_algorithm": "AES256"}}],
        opts=site.after(private),  # S3 refuses two changes to a bucket at once.
    )
    return providers.Archives(
        providers.ArchivesProvider(),
        label,
        {
            **release_props(settings, release),
            "account": providers.account_props(site.account),
            "bucket": bucket.bucket,
            "image": providers.image_props(image),
            "secrets": secrets,
            "fingerprint": packing.fingerprint(release, image, secrets=secrets),
            "keys": None,
        },
        pulumi.ResourceOptions(parent=site.parent, depends_on=[encrypted]),
    ).keys


def _secrets(
    site: EndpointContext, settings: SageMakerSettings, serving: Serving
) -> dict[str, pulumi.Output[str]]:
    """The variables that tell the container where the secret ones are."""
    if not serving.secret_names:
        return {}
    label, values = f"{site.prefix}-env", settings.plain_env()
    secret = aws.secretsmanager.Secret(
        label, name=site.name, recovery_window_in_days=0, tags=site.tags, opts=site.after()
    )
    text = json.dumps({name: values[name] for name in serving.secret_names}, ensure_ascii=False)
    version = aws.secretsmanager.SecretVersion(
        label, secret_id=secret.arn, secret_string=pulumi.Output.secret(text), opts=site.after()
    )
    # A new value is a new version and so a new model, which restarts the instances.
    return {SECRET_ARN: secret.arn, SECRET_VERSION: version.version_id}
