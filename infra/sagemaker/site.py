"""Where a deployment's resources go, and what they are called."""

from __future__ import annotations  # Naming a class of the AWS SDK loads its whole module.

from dataclasses import dataclass

import pulumi
import pulumi_aws as aws
from pulumi.runtime import config as pulumi_config

from infra.deployment import identity_of
from tritonup.errors import SettingsError
from tritonup.targets.sagemaker import policies
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.settings import SageMakerSettings

_UNDERSTOOD = ("aws:defaultTags", "aws:profile", "aws:region")


def find_account(settings: SageMakerSettings) -> Account:
    """The account that the stack's settings and the environment lead to."""
    keys = {*pulumi_config.get_config_env(), *pulumi_config.CONFIG.get()}
    if others := sorted(k for k in keys if k.startswith("aws:") and k not in _UNDERSTOOD):
        raise SettingsError(
            f"tritonup also calls AWS through boto3, which cannot follow {', '.join(others)}. "
            "Put that in a profile in ~/.aws/config, and name the profile in `aws:profile`."
        )
    config = pulumi.Config("aws")
    region = config.get("region")
    if region and settings.region not in (None, region):
        raise SettingsError(
            f"`region` is {settings.region} and `aws:region` is {region}. Remove one of them."
        )
    return Account.find(settings.region or region, config.get("profile"))


@dataclass(frozen=True)
class EndpointContext:
    parent: pulumi.Resource
    prefix: str
    """Of the names in Pulumi's state."""
    account: Account
    provider: aws.Provider
    deployment_id: pulumi.Output[str]
    name: pulumi.Output[str]
    """The endpoint's name in AWS, with which those of the other resources start."""

    @property
    def tags(self) -> pulumi.Output[dict[str, str]]:
        return self.deployment_id.apply(identity_of).apply(endpoint_tags.identity_tags)

    def after(self, *resources: pulumi.Resource) -> pulumi.ResourceOptions:
        """The options of an AWS resource that is made after these, and deleted before them."""
        return pulumi.ResourceOptions(
            parent=self.parent, provider=self.provider, depends_on=list(resources)
        )

    def role(
        self, purpose: str, service: str, policy: pulumi.Output[policies.Document]
    ) -> tuple[aws.iam.Role, aws.iam.RolePolicy]:
        role = aws.iam.Role(
            f"{self.prefix}-{purpose}",
            name=pulumi.Output.concat(self.name, "-", purpose),
            assume_role_policy=pulumi.Output.json_dumps(policies.trust(service)),
            tags=self.tags,
            opts=self.after(),
        )
        return role, aws.iam.RolePolicy(
            f"{self.prefix}-{purpose}",
            name=purpose,
            role=role.name,
            policy=pulumi.Output.json_dumps(policy),
            opts=self.after(),
        )
