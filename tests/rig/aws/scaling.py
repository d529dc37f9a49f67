"""What moto lacks of Application Auto Scaling: tags, and the service's own refusals."""

from moto.applicationautoscaling.models import applicationautoscaling_backends

from tests.rig.aws.iam import ACCOUNT, Failure


class Scaling:
    """Methods named like operations answer them. Returning None leaves a call to moto."""

    def __init__(self, cloud):
        self._cloud = cloud
        self._tags = {}  # By the target's ResourceId.

    def RegisterScalableTarget(self, call, arguments):
        resource = arguments["ResourceId"]
        _, name, _, variant = resource.split("/")
        endpoint = self._cloud.sagemaker.find(call.region, name)
        in_service = endpoint and endpoint.status == "InService"
        if not in_service or endpoint.fleet.variant["VariantName"] != variant:
            raise Failure("ValidationException", f"The variant {resource} is not in service.")
        if not _targets(call, [resource]):
            self._tags[resource] = arguments.get("Tags", {})

    def DeregisterScalableTarget(self, call, arguments):
        """A target's policies go with it."""
        resource = arguments["ResourceId"]
        if not _targets(call, [resource]):
            raise Failure("ObjectNotFoundException", f"No scalable target found for {resource}.")
        for policy in _policies(call, resource):
            where = (policy.service_namespace, resource, policy.scalable_dimension)
            _moto(call).delete_scaling_policy(policy.policy_name, *where)

    def DeleteScalingPolicy(self, call, arguments):
        name, policies = arguments["PolicyName"], _policies(call, arguments["ResourceId"])
        if name not in [policy.policy_name for policy in policies]:
            raise Failure("ObjectNotFoundException", f"No scaling policy found for {name}.")

    def ListTagsForResource(self, call, arguments):
        for target in _targets(call):
            if target.arn == arguments["ResourceARN"]:
                return {"Tags": self._tags[target.resource_id]}
        raise Failure("ResourceNotFoundException", f"No target is {arguments['ResourceARN']}.")


def _moto(call):
    return applicationautoscaling_backends[ACCOUNT][call.region]


def _targets(call, resources=None):
    return _moto(call).describe_scalable_targets("sagemaker", resources, None)


def _policies(call, resource):
    return [policy for policy in _moto(call).policies.values() if policy.resource_id == resource]
