"""The instances of one endpoint config. One Triton answers for all of them."""

import hashlib
import json
import re
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from botocore.exceptions import ClientError

from tests.rig.aws.iam import Failure, arn
from tests.rig.aws.instance import Instance, NotStarted, suits, unhealthy

# What the rig's Triton logs for want of a GPU, and what one with a GPU logs in its place.
_WITH_A_GPU = {
    r'^W(.*\] )"?Unable to allocate pinned.*': r'I\1"Pinned memory pool is created"',
    "CUDA memory pool disabled": "CUDA memory pool is created on device 0 with size 67108864",
}


class Fleet:
    def __init__(self, cloud, region, endpoint_name, config_name):
        self._cloud, self._region, self.config_name = cloud, region, config_name
        sagemaker = cloud.client("sagemaker", region)
        try:
            config = sagemaker.describe_endpoint_config(EndpointConfigName=config_name)
            (self.variant,) = config["ProductionVariants"]
            model = sagemaker.describe_model(ModelName=self.variant["ModelName"])
        except ClientError as error:
            raise Failure("ValidationException", error.response["Error"]["Message"]) from None
        self.container, self._role = model["PrimaryContainer"], model["ExecutionRoleArn"]
        self.count = self.variant["InitialInstanceCount"]
        self.instance, self._stopped = None, False
        self._group = f"/aws/sagemaker/Endpoints/{endpoint_name}"
        self._stream = f"{self.variant['VariantName']}/i-{secrets.token_hex(8)}"
        rents_gpu = self.variant["InstanceType"].startswith(("ml.g", "ml.p"))
        self._has_gpu = rents_gpu and cloud.sagemaker.gpus_work
        self._shipped, self._api, self._loads = 0, None, {}
        self._lock, self._loader = threading.Lock(), ThreadPoolExecutor(1)

    def summary(self):
        counts = {"CurrentInstanceCount": self.count, "DesiredInstanceCount": self.count}
        return {"VariantName": self.variant["VariantName"], **counts}

    def boot(self):
        """Raises `NotStarted`."""
        image, cloud = self.container["Image"], self._cloud
        registry, region, repository = re.match(
            r"(\d+)\.dkr\.ecr\.([\w-]+)[^/]+/([^:@]+)", image
        ).groups()
        self._require("ecr:GetAuthorizationToken", "*")
        self._require(
            "ecr:BatchGetImage", f"arn:aws:ecr:{region}:{registry}:repository/{repository}"
        )
        if not suits(image, self.variant.get("InferenceAmiVersion")):
            raise NotStarted("CannotStartContainerError. Please ensure the container can start.")
        several = self.container.get("Mode") == "MultiModel"
        environment = {
            **self.container.get("Environment", {}),
            **({"SAGEMAKER_MULTI_MODEL": "true"} if several else {}),
            **cloud.roles.assume(self._role, "sagemaker.amazonaws.com"),
        }
        self.instance = Instance(cloud.workdir / secrets.token_hex(4), image, environment)
        try:
            if not several:
                self._fetch(self.container["ModelDataUrl"], self.instance.repository)
            self.instance.start(self._serve_api)
            seconds = self.variant.get("ContainerStartupHealthCheckTimeoutInSeconds", 240)
            if not self.instance.healthy_within(seconds):
                raise NotStarted(unhealthy(self.variant["VariantName"]))
        finally:
            self.ship_log()

    def load(self, target):
        """A future of the route that invokes a multi-model endpoint's `TargetModel`."""
        with self._lock:
            known = self._loads.get(target)
            if known is None or (known.done() and known.exception()):
                self._loads[target] = self._loader.submit(self._load, target)
            return self._loads[target]

    def ship_log(self):
        with self._lock:
            lines = self.instance.log.read_text(errors="replace").splitlines()[self._shipped :]
            self._shipped += len(lines)
        for without, instead in _WITH_A_GPU.items() if self._has_gpu else ():
            lines = [re.sub(without, instead, line) for line in lines]
        self.log(lines)

    def log(self, lines):
        stream = arn("logs", f"log-group:{self._group}:log-stream:{self._stream}", self._region)
        if not any(lines) or not self._cloud.roles.may(self._role, "logs:PutLogEvents", stream):
            return
        logs = self._cloud.client("logs", self._region)
        names = {"logGroupName": self._group, "logStreamName": self._stream}
        with suppress(logs.exceptions.ResourceAlreadyExistsException):
            logs.create_log_group(logGroupName=self._group)
        with suppress(logs.exceptions.ResourceAlreadyExistsException):
            logs.create_log_stream(**names)
        now = int(time.time() * 1000)
        logs.put_log_events(
            **names, logEvents=[{"timestamp": now, "message": m} for m in lines if m]
        )

    def stop(self):
        """A fleet that failed to boot is stopped again when its endpoint is deleted."""
        if self._stopped:
            return
        self._stopped = True
        if self.instance:
            self.instance.stop()
        if self._api:
            self._api.stop()
        self._loader.shutdown(wait=False)

    def _serve_api(self, listener):
        self._api = self._cloud.serve(listener)

    def _require(self, action, resource):
        if not self._cloud.roles.may(self._role, action, resource):
            raise NotStarted(f"The role {self._role} may not do {action} on {resource}.")

    def _fetch(self, url, destination):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self._require("s3:GetObject", f"arn:aws:s3:::{bucket}/{key}")
        try:
            body = self._cloud.client("s3", self._region).get_object(Bucket=bucket, Key=key)["Body"]
        except ClientError:
            raise NotStarted(f"Failed to download model data from URL: {url}.") from None
        self.instance.unpack(body, destination)

    def _load(self, target):
        name = hashlib.sha256(target.encode()).hexdigest()[:32]
        folder = self.instance.folder / "ml/models" / name / "model"
        try:
            self._fetch(self.container["ModelDataUrl"] + target, folder)
        except NotStarted as error:
            raise Failure("ValidationError", str(error)) from None
        body = json.dumps({"model_name": name, "url": str(folder)})
        headers = {"X-Amzn-SageMaker-Target-Model": target}
        with self.instance.ask("POST", "/models", body, headers, timeout=360) as response:
            if response.status != 200:
                raise model_error(response.status, response.read())
        return f"/models/{name}/invoke"


def model_error(status, body):
    text = body.decode(errors="replace")
    message = f'Received client error ({status}) from primary with message "{text}".'
    return Failure("ModelError", message, 424, OriginalStatusCode=status, OriginalMessage=text)
