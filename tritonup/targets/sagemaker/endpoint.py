"""A deployment's endpoint, found by its name whether or not Pulumi's state has it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.retry import attempts
from tritonup.targets.sagemaker.account import Account, advice, explained
from tritonup.targets.sagemaker.guard import month_store
from tritonup.targets.sagemaker.guard.endpoints import IN_PROGRESS, AwsError, Endpoint, SageMakerApi
from tritonup.triton_log import failure_reason

# The longest download and start-up that SageMaker allows, and time for it to notice.
_LONGEST_SECONDS = 3 * 3600
_MOST_LOG_PAGES, _LOG_LINES = 5, 2000
# A wait lasts many minutes, in which a laptop changes networks and AWS throttles.
_PASSING = ("", "ThrottlingException", "InternalFailure", "ServiceUnavailable")
_OUTAGE_SECONDS = 600


def log_group(endpoint_name: str) -> str:
    return f"/aws/sagemaker/Endpoints/{endpoint_name}"


def variant_name(instance_type: str) -> str:
    """Autoscaling cannot follow a variant to another type, so each type has its own."""
    return instance_type.replace(".", "-")


def scaling_id(endpoint_name: str, variant: str) -> str:
    return f"endpoint/{endpoint_name}/variant/{variant}"


@dataclass(frozen=True)
class NamedEndpoint:
    account: Account
    name: str
    deployment_id: str

    @cached_property
    def aws(self) -> SageMakerApi:
        return SageMakerApi(self.account.session)

    def observe(self) -> Endpoint | None:
        """`None` when it is gone. Raises `ForeignError` for another deployment's."""
        return self.aws.read(self.name, self.deployment_id)

    def wait(
        self, until: Callable[[Endpoint | None], bool], seconds: float, report: OnProgress
    ) -> Endpoint | None:
        """The endpoint once `until` holds for it, or as it is after `seconds`."""
        started, told = time.monotonic(), ""
        seen = self.observe()
        while not until(seen) and (waited := time.monotonic() - started) < seconds:
            if seen and seen.status != told and seen.status != "InService":
                report(f"The endpoint is {(told := seen.status)}; waiting for SageMaker")
            time.sleep(min(0.25 + waited / 10, 5))
            seen = self._observe_through_outage(report)
        return seen

    def _observe_through_outage(self, report: OnProgress) -> Endpoint | None:
        def passing(error: BaseException) -> bool:
            if again := isinstance(error, AwsError) and error.code in _PASSING:
                report(f"Trying again. {error}")
            return again

        for attempt in attempts(passing, seconds=_OUTAGE_SECONDS, pause=0.5, longest_pause=30):
            with attempt:
                seen = self.observe()
        return seen

    def settled(self, report: OnProgress) -> Endpoint | None:
        """The endpoint once SageMaker is no longer creating, updating or deleting it."""
        seen = self.wait(lambda seen: not is_busy(seen), _LONGEST_SECONDS, report)
        if seen and is_busy(seen):
            raise DeployError(
                f"The endpoint {self.name} is still {seen.status} after three hours, and may bill. "
                "Try again later, or ask AWS Support to end it."
            )
        return seen

    def delete(self, report: OnProgress) -> None:
        """Return once AWS confirms that it is gone, waiting out a create or an update."""
        self.account.require_signed_in()
        if (seen := self.observe()) and seen.status in IN_PROGRESS:
            report(f"The endpoint is {seen.status}; SageMaker can delete it only after that")
        if last := self.aws.delete(self.name, self.deployment_id, timeout=_LONGEST_SECONDS) or seen:
            month_store.settle(self.aws, last, self.aws.now())

    def switch_to(self, config: str) -> None:
        with explained(f"update the endpoint {self.name}"):
            sagemaker = self.account.client("sagemaker")
            sagemaker.update_endpoint(EndpointName=self.name, EndpointConfigName=config)

    def resize(self, variant: str, replicas: int) -> None:
        with explained(f"scale the endpoint {self.name} in"):
            self.account.client("sagemaker").update_endpoint_weights_and_capacities(
                EndpointName=self.name,
                DesiredWeightsAndCapacities=[
                    {"VariantName": variant, "DesiredInstanceCount": replicas}
                ],
            )

    def stop_scaling(self, variant: str) -> None:
        with explained("turn autoscaling off for the update"):
            scaling = self.account.client("application-autoscaling")
            found = scaling.describe_scalable_targets(
                ServiceNamespace="sagemaker", ResourceIds=[scaling_id(self.name, variant)]
            )
            for target in found["ScalableTargets"]:
                keys = ("ServiceNamespace", "ResourceId", "ScalableDimension")
                scaling.deregister_scalable_target(**{key: target[key] for key in keys})

    def failure(self) -> str:
        """SageMaker's `FailureReason`; nothing where there is none, or it cannot be read."""
        try:
            found = self.account.client("sagemaker").describe_endpoint(EndpointName=self.name)
        except (BotoCoreError, ClientError):
            return ""
        return str(found.get("FailureReason", ""))

    def diagnosis(self, config: str, hide: Iterable[str], *, reason: bool = True) -> str:
        """SageMaker's `FailureReason` and the log of `config`'s newest instance. Never raises."""
        lines = [f"FailureReason: {text}"] if reason and (text := self.failure()) else []
        try:
            if log := self._log_end(config):
                lines += [f"From the log ({log_group(self.name)}):", failure_reason(log, hide=hide)]
            else:
                lines.append(
                    "The container logged nothing. If it never started, check that `image` exists "
                    "and that `inferenceAmiVersion` suits its CUDA."
                )
        except (BotoCoreError, ClientError) as error:
            lines.append(f"The log could not be read. {advice(error)}")
        return "\n".join(lines)

    def log_start(self, config: str) -> str:
        """What `config`'s newest instance logged first. Raises `DeployError`."""
        with explained(f"read the log group {log_group(self.name)}"):
            request, lines = self._newest_stream(config), []
            for _ in range(_MOST_LOG_PAGES if request else 0):  # A page can be short, or empty.
                page = self._log_page(request, startFromHead=True)
                lines += [event["message"] for event in page["events"]]
                if len(lines) >= _LOG_LINES or page["nextForwardToken"] == request.get("nextToken"):
                    break
                request["nextToken"] = page["nextForwardToken"]
        return "\n".join(lines)

    def _log_end(self, config: str) -> str:
        if not (request := self._newest_stream(config)):
            return ""
        for _ in range(_MOST_LOG_PAGES):  # Backwards from the end, where a page can be empty.
            page = self._log_page(request, startFromHead=False)
            if page["events"]:
                break
            request["nextToken"] = page["nextBackwardToken"]
        return "\n".join(event["message"] for event in page["events"])

    def _log_page(self, request: dict[str, str], **options: bool) -> Any:
        return self.account.client("logs").get_log_events(**request, **options, limit=_LOG_LINES)

    def _newest_stream(self, config: str) -> dict[str, str]:
        """The names of the log of `config`'s newest instance; none if it has no log."""
        sagemaker, group = self.account.client("sagemaker"), log_group(self.name)
        made = sagemaker.describe_endpoint_config(EndpointConfigName=config)["CreationTime"]
        streams = self.account.client("logs").describe_log_streams(
            logGroupName=group, orderBy="LastEventTime", descending=True
        )["logStreams"]
        newest = max(streams, key=lambda stream: stream["creationTime"], default=None)
        if newest is None or newest["creationTime"] < made.timestamp() * 1000:
            return {}
        return {"logGroupName": group, "logStreamName": newest["logStreamName"]}


def is_busy(endpoint: Endpoint | None) -> bool:
    return endpoint is not None and endpoint.status in (*IN_PROGRESS, "Deleting")
