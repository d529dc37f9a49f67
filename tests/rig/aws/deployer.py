"""Deploys to the stand-in without Pulumi: the product's steps, with boto3 for the provider's."""

import json
import secrets
from contextlib import suppress

from tests.rig.aws.iam import REGION
from tritonup.guard import month_id
from tritonup.guard.ledger import Identity, new_id
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import packing, policies, rollout
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.client import SageMakerClient
from tritonup.targets.sagemaker.endpoint import NamedEndpoint, log_group, variant_name
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.serving import SECRET_ARN, SECRET_VERSION, plan_serving
from tritonup.targets.sagemaker.store import Store


class Deployer:
    """`cloud.env` must be in this process's environment."""

    def __init__(self, cloud, repository, **settings):
        self.cloud, self.repository = cloud, repository
        self.values = {"target": "sagemaker", "budgetUsd": 14, **cloud.config, **settings}
        self.identity = Identity(new_id(), "project", "sagemaker")
        self.name = f"tritonup-test-{self.identity.deployment_id}"
        self.endpoint = NamedEndpoint(Account.find(REGION), self.name, self.identity.deployment_id)
        self.said = []
        self.month_id, self.job = month_id.new(), None
        cloud.client("s3").create_bucket(Bucket=self.name)
        cloud.client("logs").create_log_group(logGroupName=log_group(self.name))
        trust = json.dumps(policies.trust("sagemaker.amazonaws.com"))
        role = cloud.client("iam").create_role(RoleName=self.name, AssumeRolePolicyDocument=trust)
        self._role = role["Role"]["Arn"]

    @property
    def live(self):
        """The stand-in's own record of the endpoint, or None."""
        return self.cloud.sagemaker.endpoints.get(self.name)

    def configure(self, **settings):
        """Upload the release and make a config for it."""
        self.settings = self._settings_with(settings)
        self.release = build_release(self.repository, self.settings.models)
        account, image = self.endpoint.account, choose_image(self.settings, REGION)
        self.serving = serving = plan_serving(self.release, image, self.settings)
        policy = json.dumps(policies.execution(account, self.name, image))
        self.cloud.client("iam").put_role_policy(
            RoleName=self.name, PolicyName="model", PolicyDocument=policy
        )
        report = self.said.append
        archives = packing.pack(self.release, image, report, secrets=bool(serving.secret_names))
        key = Store(account, self.name).upload(archives, report)[0]
        path = key.rpartition("/")[0] + "/" if serving.target_models else key
        self.config = f"tritonup-{secrets.token_hex(4)}"
        container = {
            "Image": image.uri,
            "Mode": "MultiModel" if serving.target_models else "SingleModel",
            "ModelDataUrl": f"s3://{self.name}/{path}",
            "Environment": serving.environment | self._store_secrets(),
        }
        variant = {
            "VariantName": variant_name(self.settings.instance_type),
            "ModelName": self.config,
            "InstanceType": self.settings.instance_type,
            "InitialInstanceCount": self.settings.replicas,
            **({"InferenceAmiVersion": image.host} if image.host else {}),
        }
        aws = self.cloud.client("sagemaker")
        aws.create_model(
            ModelName=self.config, ExecutionRoleArn=self._role, PrimaryContainer=container
        )
        aws.create_endpoint_config(EndpointConfigName=self.config, ProductionVariants=[variant])

    def admit(self, **settings):
        settings = self._settings_with(settings)
        price = self.cloud.prices.get((REGION, settings.instance_type), 0.736)
        order = rollout.EndpointOrder(self.identity, settings, price, self.month_id, self.job)
        self.admission = rollout.admit(self.endpoint, order, self.config, self.said.append)

    def begin(self):
        """Start the create or the update, and do not wait."""
        aws = self.cloud.client("sagemaker")
        names = {"EndpointName": self.name, "EndpointConfigName": self.config}
        if self.admission.modified is None:
            tags = [{"Key": key, "Value": value} for key, value in self.admission.tags.items()]
            aws.create_endpoint(**names, Tags=tags)
        else:
            aws.update_endpoint(**names)

    def watch(self, **options):
        arguments = (self.endpoint, self.config, self.admission.modified, self.said.append)
        options = {"notice_seconds": 0} | options  # No provider has to notice a failure.
        return rollout.watch(*arguments, hide=self.settings.plain_env().values(), **options)

    def confirm(self, client=None):
        client = client or self.client()
        arguments = (self.endpoint, self.config, client, self.release, self.said.append)
        hide = list(self.settings.plain_env().values())
        rollout.confirm(*arguments, hide=hide, log_seconds=0)  # The stand-in's log has no lag.

    def up(self, client=None, **settings):
        self.configure(**settings)
        self.admit()
        self.begin()
        self.watch()
        self.confirm(client)

    def client(self):
        known = {"signatures": self.serving.signatures, "target_models": self.serving.target_models}
        return SageMakerClient(self.name, region=REGION, **known)

    def _settings_with(self, changes):
        """A value of None removes its key."""
        self.values = {k: v for k, v in (self.values | changes).items() if v is not None}
        return parse_settings(self.values)

    def _store_secrets(self):
        if not self.serving.secret_names:
            return {}
        manager, env = self.cloud.client("secretsmanager"), self.settings.plain_env()
        with suppress(manager.exceptions.ResourceExistsException):
            manager.create_secret(Name=self.name)
        text = json.dumps({name: env[name] for name in self.serving.secret_names})
        stored = manager.put_secret_value(SecretId=self.name, SecretString=text)
        return {SECRET_ARN: stored["ARN"], SECRET_VERSION: stored["VersionId"]}
