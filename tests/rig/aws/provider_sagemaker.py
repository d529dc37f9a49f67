"""The stand-in provider's models, configs, endpoints and autoscaling."""

import time

from tests.rig.aws.bridge import Drift, api, in_place, resource, tag_list, unless_gone
from tests.rig.plugin import Incomplete, Refused

_TIMEOUTS = ("modelDataDownloadTimeoutInSeconds", "containerStartupHealthCheckTimeoutInSeconds")
ROLE_IS_LATE = (
    "The execution role ARN is invalid. Please ensure that the role exists and that its trust "
    'relationship policy allows the action "sts:AssumeRole" for the service principal '
    '"sagemaker.amazonaws.com".'
)
LONGEST_PAUSE_SECONDS, _MOST_MISSES = 10, 20
_TARGET = "serviceNamespace resourceId scalableDimension"


def _create_model(aws, inputs):
    made = aws("sagemaker").create_model(
        ModelName=inputs["name"],
        ExecutionRoleArn=inputs["executionRoleArn"],
        PrimaryContainer=api(inputs["primaryContainer"]),
        Tags=tag_list(inputs),
    )
    return inputs["name"], {"arn": made["ModelArn"]}


def _create_config(aws, inputs):
    made = aws("sagemaker").create_endpoint_config(
        EndpointConfigName=inputs["name"],
        ProductionVariants=api(inputs["productionVariants"]),
        Tags=tag_list(inputs),
    )
    return inputs["name"], {"arn": made["EndpointConfigArn"]}


def _check_config(inputs):
    variants = inputs.get("productionVariants", ())
    fits = all(60 <= variant.get(key, 60) <= 3600 for variant in variants for key in _TIMEOUTS)
    return {} if fits else {"productionVariants": "a timeout is not in the range 60 to 3600"}


def _retag(aws, _, state, inputs):
    old, new = state.get("tags", {}), inputs.get("tags", {})
    if removed := [key for key in old if key not in new]:
        aws("sagemaker").delete_tags(ResourceArn=state["arn"], TagKeys=removed)
    if changed := {key: value for key, value in new.items() if old.get(key) != value}:
        aws("sagemaker").add_tags(ResourceArn=state["arn"], Tags=tag_list({"tags": changed}))


def _read_endpoint(aws, name, _):
    found = aws("sagemaker").describe_endpoint(EndpointName=name)
    if found["EndpointStatus"] == "Deleting":
        return None
    pages = aws("sagemaker").get_paginator("list_tags").paginate(ResourceArn=found["EndpointArn"])
    tags = {tag["Key"]: tag["Value"] for tag in pages.search("Tags")}
    return Drift(
        arn=found["EndpointArn"], endpointConfigName=found["EndpointConfigName"], tags=tags
    )


def _in_service(aws, name):
    """Whichever config it then runs. Like the real one, it looks ever less often."""
    pause, misses = 0.1, 0
    while True:
        time.sleep(pause := min(pause * 2, LONGEST_PAUSE_SECONDS))
        found = unless_gone(aws("sagemaker").describe_endpoint, EndpointName=name)
        if not found or (status := found["EndpointStatus"]) == "Deleting":
            if (misses := misses + 1) > _MOST_MISSES:
                raise Refused(f"couldn't find resource ({misses} retries)")
            continue
        if status == "InService":
            return _read_endpoint(aws, name, {})
        if status not in ("Creating", "Updating", "SystemUpdating"):
            raise Refused(
                f"waiting for SageMaker AI Endpoint ({name}): unexpected state '{status}', wanted "
                f"target 'InService'. last error: {found.get('FailureReason')}"
            )


def _create_endpoint(aws, inputs):
    """A failure leaves the endpoint in the state. A role that is too new is tried again."""
    name, config = inputs["name"], inputs["endpointConfigName"]
    while True:
        aws("sagemaker").create_endpoint(
            EndpointName=name, EndpointConfigName=config, Tags=tag_list(inputs)
        )
        try:
            return name, _in_service(aws, name)
        except Refused as error:
            if ROLE_IS_LATE not in str(error):
                raise Incomplete(str(error), name) from None
        _delete_endpoint(aws, name, {})


def _update_endpoint(aws, name, state, inputs):
    _retag(aws, name, state, inputs)
    if (config := inputs["endpointConfigName"]) != state["endpointConfigName"]:
        aws("sagemaker").update_endpoint(EndpointName=name, EndpointConfigName=config)
    return _in_service(aws, name)


def _delete_endpoint(aws, name, _):
    """It does not wait for a create or an update to end."""
    aws("sagemaker").delete_endpoint(EndpointName=name)
    while unless_gone(aws("sagemaker").describe_endpoint, EndpointName=name):
        time.sleep(0.25)


def _target(state):
    return api({key: state[key] for key in _TARGET.split()})


def _register(aws, inputs):
    _, endpoint, _, variant = inputs["resourceId"].split("/")
    found = aws("sagemaker").describe_endpoint(EndpointName=endpoint)
    variants = [one["VariantName"] for one in found.get("ProductionVariants", ())]
    if found["EndpointStatus"] != "InService" or variant not in variants:
        raise Refused(f"ValidationException: {inputs['resourceId']} is not in service")
    aws("application-autoscaling").register_scalable_target(
        **_target(inputs), MinCapacity=inputs["minCapacity"], MaxCapacity=inputs["maxCapacity"]
    )
    return inputs["resourceId"], {}


def _read_target(aws, identifier, state):
    found = aws("application-autoscaling").describe_scalable_targets(
        ServiceNamespace=state["serviceNamespace"], ResourceIds=[identifier]
    )
    return found["ScalableTargets"] or None


def _deregister(aws, identifier, state):
    if _read_target(aws, identifier, state):
        aws("application-autoscaling").deregister_scalable_target(**_target(state))


def _put_policy(aws, inputs):
    aws("application-autoscaling").put_scaling_policy(
        **_target(inputs),
        PolicyName=inputs["name"],
        PolicyType=inputs["policyType"],
        TargetTrackingScalingPolicyConfiguration=api(
            inputs["targetTrackingScalingPolicyConfiguration"]
        ),
    )
    return inputs["name"], {}


def _read_policy(aws, name, state):
    found = aws("application-autoscaling").describe_scaling_policies(**_target(state))
    return [policy for policy in found["ScalingPolicies"] if policy["PolicyName"] == name] or None


def _delete_policy(aws, name, state):
    if _read_policy(aws, name, state):
        aws("application-autoscaling").delete_scaling_policy(PolicyName=name, **_target(state))


RESOURCES = {
    "aws:sagemaker/model:Model": resource(
        "name executionRoleArn* primaryContainer tags",
        fixed="name executionRoleArn primaryContainer",
        auto_name="name",
        outputs=["arn"],
        create=_create_model,
        read=lambda aws, name, _: aws("sagemaker").describe_model(ModelName=name),
        update=_retag,
        delete=lambda aws, name, _: aws("sagemaker").delete_model(ModelName=name),
    ),
    "aws:sagemaker/endpointConfiguration:EndpointConfiguration": resource(
        "name productionVariants* tags",
        fixed="name productionVariants",
        auto_name="name",
        outputs=["arn"],
        validate=_check_config,
        create=_create_config,
        read=lambda aws, name, _: aws("sagemaker").describe_endpoint_config(
            EndpointConfigName=name
        ),
        update=_retag,
        delete=lambda aws, name, _: aws("sagemaker").delete_endpoint_config(
            EndpointConfigName=name
        ),
    ),
    "aws:sagemaker/endpoint:Endpoint": resource(
        "name endpointConfigName* tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_create_endpoint,
        read=_read_endpoint,
        update=_update_endpoint,
        delete=_delete_endpoint,
    ),
    "aws:appautoscaling/target:Target": resource(
        "serviceNamespace* resourceId* scalableDimension* minCapacity* maxCapacity* tags",
        fixed=_TARGET,
        create=_register,
        read=_read_target,
        update=in_place(_register),
        delete=_deregister,
    ),
    "aws:appautoscaling/policy:Policy": resource(
        "name serviceNamespace* resourceId* scalableDimension* policyType "
        "targetTrackingScalingPolicyConfiguration",
        fixed=f"name {_TARGET}",
        auto_name="name",
        create=_put_policy,
        read=_read_policy,
        update=in_place(_put_policy),
        delete=_delete_policy,
    ),
}
