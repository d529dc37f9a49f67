"""What each target needs from the caller, and how to see what a deployment has there.

These ask the services themselves, and not the code that did the deleting.
"""

import json
import os
import shlex
import subprocess

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tritonup.targets.digitalocean.api import TOKEN_VARIABLES, DigitalOceanApi

GUARD_TOKEN = "TRITONUP_LIVE_GUARD_TOKEN"
STORAGE_SECRET = "TRITONUP_LIVE_STORAGE_SECRET"
_DEADLINES = Config(connect_timeout=10, read_timeout=30)


class Target:
    name = shipped_stack = needs = ""
    rents = False

    @property
    def variable(self):
        return f"TRITONUP_LIVE_{self.name.upper()}"

    def is_set_up(self):
        return bool(os.environ.get(self.variable))

    def settings(self):
        """The caller's, from words such as `region=nyc2`."""
        words = shlex.split(os.environ.get(self.variable, ""))
        if not all("=" in word for word in words):
            pytest.fail(f"{self.variable} takes settings as KEY=VALUE, with spaces between.", False)
        return dict(word.split("=", 1) for word in words)

    def secrets(self):
        return {}

    def why_no_gpu_checks(self, settings):
        """Nothing, if they can run."""
        return ""

    def holdings(self, scratch):
        """What the deployment has on the target now."""
        raise NotImplementedError


class SageMaker(Target):
    name = shipped_stack = "sagemaker"
    needs = "AWS credentials"
    rents = True
    # For a type in Pulumi's state: the call that finds it by its id, and the code if there is none.
    _LOOKUPS = (
        (":Model", "sagemaker", "describe_model", "ModelName", "ValidationException"),
        (
            *(":EndpointConfiguration", "sagemaker", "describe_endpoint_config"),
            *("EndpointConfigName", "ValidationException"),
        ),
        (":Bucket", "s3", "head_bucket", "Bucket", "404"),
        (":Role", "iam", "get_role", "RoleName", "NoSuchEntity"),
        (":Function", "lambda", "get_function", "FunctionName", "ResourceNotFoundException"),
        (":EventRule", "events", "describe_rule", "Name", "ResourceNotFoundException"),
    )

    def is_set_up(self):
        try:
            return super().is_set_up() or boto3.Session().get_credentials() is not None
        except BotoCoreError:
            return True  # Such as a profile that does not exist. The test then says so.

    def why_no_gpu_checks(self, settings):
        return (
            "an endpoint would need torch in each model's archive, gigabytes that take longer "
            "than the budget allows, and it shows neither Triton's metrics nor its host"
        )

    def holdings(self, scratch):
        session = boto3.Session(
            profile_name=scratch.settings.get("aws:profile"), region_name=scratch.settings["region"]
        )
        services = {"logs", *(lookup[1] for lookup in self._LOOKUPS)}
        aws = {service: session.client(service, config=_DEADLINES) for service in services}
        prefix = f"tritonup-{scratch.stack}-"
        endpoints = aws["sagemaker"].list_endpoints(NameContains=prefix)["Endpoints"]
        found = [f"endpoint {name}" for one in endpoints if prefix in (name := one["EndpointName"])]
        for kind, name in sorted(one for one in scratch.recorded if one[0].startswith("aws:")):
            if kind.endswith(":LogGroup"):
                groups = aws["logs"].describe_log_groups(logGroupNamePrefix=name)["logGroups"]
                found += [f"LogGroup {group['logGroupName']}" for group in groups]
            for suffix, service, call, parameter, absent in self._LOOKUPS:
                if kind.endswith(suffix):
                    try:
                        getattr(aws[service], call)(**{parameter: name})
                        found.append(f"{suffix[1:]} {name}")
                    except ClientError as error:
                        if error.response["Error"]["Code"] != absent:
                            raise
        return found


class DigitalOcean(Target):
    name, shipped_stack = "digitalocean", "do-gpu"
    needs = f"DIGITALOCEAN_TOKEN, and the droplet's own token in {GUARD_TOKEN}"
    rents = True

    def is_set_up(self):
        return any(map(os.environ.get, (*TOKEN_VARIABLES, self.variable)))

    def secrets(self):
        if not os.environ.get(GUARD_TOKEN):
            pytest.fail(
                f"Put the token with which the droplet deletes itself in {GUARD_TOKEN}. "
                "`tritonup docs digitalocean` lists its scopes.",
                pytrace=False,
            )
        return {"guardToken": os.environ[GUARD_TOKEN]}

    def holdings(self, scratch):
        api = DigitalOceanApi.from_environment()
        ids = [name for kind, name in scratch.recorded if kind.endswith(":DeploymentTag")]
        listings = {
            "droplet": api.droplets(),
            "firewall": api.listing("/v2/firewalls", "firewalls"),
            "SSH key": api.listing("/v2/account/keys", "ssh_keys"),
            "tag": api.listing("/v2/tags", "tags"),
        }
        return [
            f"{kind} {one['name']}"
            for kind, listed in listings.items()
            for one in listed
            if any(
                mark in json.dumps([one["name"], one.get("tags")]) for mark in (scratch.stack, *ids)
            )
        ]


class Ssh(Target):
    name = shipped_stack = "ssh"
    needs = "TRITONUP_LIVE_SSH='host=gpu.example.com', with any other settings of that target"
    _OPTIONS = (
        *(("sshPort", "Port"), ("sshUser", "User"), ("sshKeyFile", "IdentityFile")),
        ("knownHostsFile", "UserKnownHostsFile"),
    )
    _LIST = "find /var/lib /etc/systemd/system -maxdepth 1 -name 'tritonup*'"

    def why_no_gpu_checks(self, settings):
        return "`gpu` is false" if settings.get("gpu", "").lower() == "false" else ""

    def holdings(self, scratch):
        settings = scratch.settings
        options = [
            f'-o{option}="{settings[key]}"' for key, option in self._OPTIONS if key in settings
        ]
        command = ["ssh", "-oBatchMode=yes", *options, "--", settings["host"], self._LIST]
        done = subprocess.run(
            command, cwd=scratch.folder, input="", capture_output=True, text=True, timeout=60
        )
        if done.returncode:
            raise OSError(f"`ssh` failed: {done.stderr.strip()}")
        return done.stdout.splitlines()


class Kubernetes(Target):
    name = shipped_stack = "kubernetes"
    needs = (
        "TRITONUP_LIVE_KUBERNETES='context=NAME bucket=NAME storageKeyId=ID', with any other "
        f"settings of that target, and the key's secret in {STORAGE_SECRET}"
    )
    _KINDS = (
        ("AppsV1Api", "deployment"),
        *(("CoreV1Api", kind) for kind in ("pod", "service", "secret", "config_map")),
        ("PolicyV1Api", "pod_disruption_budget"),
        ("AutoscalingV2Api", "horizontal_pod_autoscaler"),
    )

    def settings(self):
        settings = {"replicas": "1"} | super().settings()
        # Whatever `kubectl` happens to select may be production, and a name may be taken.
        if "context" not in settings or "name" in settings:
            pytest.fail(f"{self.variable} needs `context=NAME`, and takes no `name`.", False)
        return settings

    def why_no_gpu_checks(self, settings):
        return "`gpus` is 0" if settings.get("gpus") == "0" else ""

    def secrets(self):
        secret = os.environ.get(STORAGE_SECRET)
        return {"storageSecret": secret} if secret else {}

    def holdings(self, scratch):
        return self._in_the_cluster(scratch) + self._in_the_bucket(scratch)

    def _in_the_cluster(self, scratch):
        from kubernetes import client, config

        settings, files = scratch.settings, os.environ.get("KUBECONFIG") or "~/.kube/config"
        contexts = {
            one["name"]: one["context"] for one in config.list_kube_config_contexts(files)[0]
        }
        namespace = settings.get("namespace") or contexts[settings["context"]].get("namespace")
        found = []
        with config.new_client_from_config(files, settings["context"], False) as connection:
            for api, kind in self._KINDS:
                listing = getattr(getattr(client, api)(connection), f"list_namespaced_{kind}")
                items = listing(namespace or "default", _request_timeout=30).items
                for about in (one.metadata for one in items):
                    if scratch.stack in f"{about.name} {about.labels}":
                        found.append(f"{kind} {about.name}")
        return found

    def _in_the_bucket(self, scratch):
        settings, key = scratch.settings, ()
        if "uploadProfile" not in settings:
            key = settings.get("storageKeyId"), os.environ.get(STORAGE_SECRET)
        session = boto3.Session(
            *key, profile_name=settings.get("uploadProfile"), region_name=settings.get("region")
        )
        s3 = session.client("s3", endpoint_url=settings.get("storageUrl"), config=_DEADLINES)
        listed = s3.list_objects_v2(Bucket=settings["bucket"], Prefix=f"tritonup/{scratch.stack}")
        return [f"archive {one['Key']}" for one in listed.get("Contents", ())]


# SageMaker is first because it needs an hour's price in its budget.
TARGETS = [SageMaker(), DigitalOcean(), Ssh(), Kubernetes()]
