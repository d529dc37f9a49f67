"""SageMaker's endpoints, with the states and refusals that moto lacks."""

import re
import threading
import time
from contextlib import contextmanager

from tests.rig.aws.fleet import Fleet
from tests.rig.aws.iam import Failure, arn
from tests.rig.aws.instance import NotStarted

_NAME = re.compile(r"[a-zA-Z0-9](-*[a-zA-Z0-9]){0,62}")
_TAG = re.compile(r"[\w\s.:/=+@-]{0,256}")
_TAG_KEY = re.compile(r"[\w\s.:/=+@-]{1,128}")
_MOST_TAGS = 50
_STOCK = re.compile(
    r"763104351884\.dkr\.ecr\.[\w-]+\.amazonaws\.com/sagemaker-tritonserver:"
    r"(23\.12|24\.0[1359]|25\.0[49]|26\.0[345])-py3(-cpu)?"
)
_DIMENSION = "sagemaker:variant:DesiredInstanceCount"


def _invalid(message):
    return Failure("ValidationException", message)


class Endpoint:
    def __init__(self, region, name, fleet):
        self.region, self.name, self.arn = (
            region,
            name,
            arn("sagemaker", f"endpoint/{name}", region),
        )
        self.fleet, self.pending, self.tags, self.failure_reason = fleet, None, {}, None
        self.status = "Creating"
        self.created = self.modified = time.time()

    def become(self, status):
        self.status, self.modified = status, time.time()

    @property
    def serves(self):
        return self.status in ("InService", "Updating", "RollingBack")

    @property
    def dimensions(self):
        names = {"EndpointName": self.name, "VariantName": self.fleet.variant["VariantName"]}
        return [{"Name": key, "Value": value} for key, value in names.items()]

    def tag(self, tags):
        for tag in tags:
            if not _TAG.fullmatch(tag["Value"]) or not _TAG_KEY.fullmatch(tag["Key"]):
                raise _invalid(f"The tag {tag} fails to satisfy its constraint.")
        given = {tag["Key"]: tag["Value"] for tag in tags}
        if len(self.tags | given) > _MOST_TAGS:
            raise _invalid(f"A resource can have at most {_MOST_TAGS} tags.")
        self.tags |= given


class SageMaker:
    """Methods named like operations answer them. Returning None leaves a call to moto."""

    def __init__(self, cloud):
        self._cloud = cloud
        self.endpoints = {}  # By name.
        self.billed_seconds = []  # The life of each endpoint that was deleted.
        self.quotas = {"ml.g4dn.xlarge": 8, "ml.g4dn.2xlarge": 8, "ml.g5.xlarge": 0}
        self.boots = True  # False: no Triton is started, and nothing can be invoked.
        self.gpus_work = True  # False: the log of a new instance shows that Triton found none.
        self.fail_next = None  # The FailureReason of the next create or update.
        self.tags_while_busy = True  # AWS does not say. False: refused like a deletion.
        self.load_seconds = 60  # How long an invocation waits for its TargetModel to load.
        self._lock, self._free, self._threads = threading.RLock(), threading.Event(), []
        self._free.set()

    @contextmanager
    def held(self):
        """Meanwhile no create or update ends."""
        self._free.clear()
        try:
            yield
        finally:
            self._free.set()

    def find(self, region, name):
        endpoint = self.endpoints.get(name)
        return endpoint if endpoint and endpoint.region == region else None

    def close(self):
        self._free.set()
        for thread in self._threads:
            thread.join()
        while self.endpoints:
            self.endpoints.popitem()[1].fleet.stop()

    def CreateModel(self, call, arguments):
        container, role = arguments["PrimaryContainer"], arguments["ExecutionRoleArn"]
        self._cloud.roles.assume(role, "sagemaker.amazonaws.com")
        image, url = container["Image"], container["ModelDataUrl"]
        if f".dkr.ecr.{call.region}." not in image:
            raise _invalid("Cannot create a model with an image outside this region's ECR.")
        if "/sagemaker-tritonserver:" in image and not _STOCK.fullmatch(image):
            raise _invalid(f"Requested image {image} not found.")
        environment = container.get("Environment", {})
        if len(environment) > 100 or any(len(value) > 1024 for value in environment.values()):
            raise _invalid("Value at 'primaryContainer.environment' failed to satisfy constraint.")
        bucket, _, key = url.removeprefix("s3://").partition("/")
        found = self._cloud.client("s3", call.region).list_objects_v2(Bucket=bucket, Prefix=key)
        suffix = "/" if container.get("Mode") == "MultiModel" else ".tar.gz"
        readable = self._cloud.roles.may(role, "s3:GetObject", f"arn:aws:s3:::{bucket}/{key}")
        if not (found["KeyCount"] and key.endswith(suffix) and readable):
            raise _invalid(f"Could not access model data at {url}.")

    def CreateEndpoint(self, call, arguments):
        name = arguments["EndpointName"]
        fleet = Fleet(self._cloud, call.region, name, arguments["EndpointConfigName"])
        with self._lock:
            if not _NAME.fullmatch(name) or len(name) > 63:
                raise _invalid(f"Value '{name}' at 'endpointName' failed to satisfy constraint.")
            if name in self.endpoints:
                raise _invalid(f'Cannot create already existing endpoint "{call.resource}".')
            self._require_quota(fleet)
            endpoint = Endpoint(call.region, name, fleet)
            endpoint.tag(arguments.get("Tags", ()))
            self.endpoints[name] = endpoint
        self._later(self._create, endpoint)
        return {"EndpointArn": endpoint.arn}

    def UpdateEndpoint(self, call, arguments):
        with self._lock:
            endpoint = self._idle(call, arguments)
            if endpoint.status == "Failed":
                raise _invalid(f'Cannot update failed endpoint "{endpoint.arn}".')
            if arguments["EndpointConfigName"] == endpoint.fleet.config_name:
                raise _invalid("Cannot update an endpoint with the configuration that is in use.")
            old = Fleet(self._cloud, call.region, endpoint.name, endpoint.fleet.config_name)
            new = Fleet(self._cloud, call.region, endpoint.name, arguments["EndpointConfigName"])
            moves = any(old.variant[k] != new.variant[k] for k in ("VariantName", "InstanceType"))
            if moves and self._scaling(endpoint):
                raise _invalid("The variant is registered as a scalable target. Deregister it.")
            self._require_quota(new)
            endpoint.pending, endpoint.failure_reason = new, None
            endpoint.become("Updating")
        self._later(self._update, endpoint)
        return {"EndpointArn": endpoint.arn}

    def UpdateEndpointWeightsAndCapacities(self, call, arguments):
        (wanted,) = arguments["DesiredWeightsAndCapacities"]
        with self._lock:
            endpoint = self._idle(call, arguments)
            if wanted["VariantName"] != endpoint.fleet.variant["VariantName"]:
                raise _invalid(f"The variant {wanted['VariantName']} does not exist.")
            endpoint.become("Updating")
        self._later(lambda it: self._resize(it, wanted["DesiredInstanceCount"]), endpoint)
        return {"EndpointArn": endpoint.arn}

    def DeleteEndpoint(self, call, arguments):
        with self._lock:
            endpoint = self._idle(call, arguments)
            if target := self._scaling(endpoint):
                action = "application-autoscaling:DeregisterScalableTarget"
                if not self._cloud.roles.permits(call.key, action, None):
                    raise _invalid(f"A scalable target exists, and the caller lacks {action}.")
                scaling = self._cloud.client("application-autoscaling", call.region)
                for policy in scaling.describe_scaling_policies(**target)["ScalingPolicies"]:
                    scaling.delete_scaling_policy(PolicyName=policy["PolicyName"], **target)
                scaling.deregister_scalable_target(**target)
            endpoint.become("Deleting")
        self._later(self._delete, endpoint)
        return {}

    def DescribeEndpoint(self, call, arguments):
        with self._lock:
            endpoint = self._existing(call, arguments["EndpointName"])
            answer = self._summary(endpoint) | {"EndpointConfigName": endpoint.fleet.config_name}
            if endpoint.serves:
                answer["ProductionVariants"] = [endpoint.fleet.summary()]
            if pending := (endpoint.fleet if endpoint.status == "Creating" else endpoint.pending):
                answer["PendingDeploymentSummary"] = {
                    "EndpointConfigName": pending.config_name,
                    "ProductionVariants": [pending.summary()],
                }
            if endpoint.failure_reason:
                answer["FailureReason"] = endpoint.failure_reason
            return answer

    def ListEndpoints(self, call, arguments):
        own = [e for e in list(self.endpoints.values()) if e.region == call.region]
        return _page("Endpoints", [self._summary(endpoint) for endpoint in own], arguments)

    def ListTags(self, call, arguments):
        if endpoint := self._tagged(call, arguments):
            tags = [{"Key": key, "Value": value} for key, value in endpoint.tags.items()]
            return _page("Tags", tags, arguments)
        return None

    def AddTags(self, call, arguments):
        if endpoint := self._tagged(call, arguments):
            if not self.tags_while_busy:
                self._idle(call, {"EndpointName": endpoint.name})
            endpoint.tag(arguments["Tags"])
            return {"Tags": arguments["Tags"]}
        return None

    def DeleteTags(self, call, arguments):
        if endpoint := self._tagged(call, arguments):
            endpoint.tags = {
                k: v for k, v in endpoint.tags.items() if k not in arguments["TagKeys"]
            }
            return {}
        return None

    def _summary(self, endpoint):
        return {
            "EndpointName": endpoint.name,
            "EndpointArn": endpoint.arn,
            "EndpointStatus": endpoint.status,
            "CreationTime": endpoint.created,
            "LastModifiedTime": endpoint.modified,
        }

    def _existing(self, call, name):
        if endpoint := self.find(call.region, name):
            return endpoint
        raise _invalid(f'Could not find endpoint "{name}".')

    def _idle(self, call, arguments):
        endpoint = self._existing(call, arguments["EndpointName"])
        if endpoint.status not in ("InService", "Failed", "OutOfService"):
            raise _invalid(f'Cannot update in-progress endpoint "{endpoint.arn}".')
        return endpoint

    def _tagged(self, call, arguments):
        _, found, name = arguments["ResourceArn"].partition(":endpoint/")
        return self._existing(call, name) if found else None

    def _scaling(self, endpoint):
        resource = f"endpoint/{endpoint.name}/variant/{endpoint.fleet.variant['VariantName']}"
        scaling = self._cloud.client("application-autoscaling", endpoint.region)
        found = scaling.describe_scalable_targets(
            ServiceNamespace="sagemaker", ResourceIds=[resource]
        )
        target = {"ServiceNamespace": "sagemaker", "ScalableDimension": _DIMENSION}
        return target | {"ResourceId": resource} if found["ScalableTargets"] else None

    def _require_quota(self, fleet):
        kind = fleet.variant["InstanceType"]
        fleets = [e.fleet for e in self.endpoints.values() if e.status != "Failed"]
        used = sum(other.count for other in fleets if other.variant["InstanceType"] == kind)
        if used + fleet.count > (quota := self.quotas.get(kind, 0)):
            raise Failure(
                "ResourceLimitExceeded",
                f"The account-level service limit '{kind} for endpoint usage' is {quota} "
                f"Instances, with current utilization of {used} Instances.",
            )

    def _later(self, work, endpoint):
        self._threads.append(thread := threading.Thread(target=work, args=[endpoint], daemon=True))
        thread.start()

    def _boot(self, fleet):
        """The FailureReason, if any."""
        reason, self.fail_next = self.fail_next, None
        try:
            if self.boots and not reason:
                fleet.boot()
        except NotStarted as error:
            reason = str(error)
        except Exception as error:
            reason = f"The stand-in itself failed: {error!r}"
        time.sleep(0.2)
        self._free.wait()
        if reason:
            fleet.stop()
        return reason

    def _create(self, endpoint):
        reason = self._boot(endpoint.fleet)
        with self._lock:
            endpoint.failure_reason = reason
            endpoint.become("Failed" if reason else "InService")

    def _update(self, endpoint):
        old, reason = endpoint.fleet, self._boot(endpoint.pending)
        with self._lock:
            endpoint.fleet = old if reason else endpoint.pending
            endpoint.pending, endpoint.failure_reason = None, reason
            endpoint.become("InService")  # After a rollback too.
        if not reason:
            old.stop()

    def _resize(self, endpoint, count):
        time.sleep(0.2)
        with self._lock:
            endpoint.fleet.count = count
            endpoint.become("InService")

    def _delete(self, endpoint):
        endpoint.fleet.stop()
        time.sleep(0.3)
        with self._lock:
            self.billed_seconds.append(time.time() - endpoint.created)
            del self.endpoints[endpoint.name]


def _page(key, items, arguments):
    start = int(arguments.get("NextToken", 0))
    end = start + arguments.get("MaxResults", 10)
    return {key: items[start:end], **({"NextToken": str(end)} if items[end:] else {})}
