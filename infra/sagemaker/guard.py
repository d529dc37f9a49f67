"""The guard in the cloud: a Lambda function that runs every minute, and on a Budget's alert."""

import io
import zipfile

import pulumi
import pulumi_aws as aws

from infra.sagemaker.site import EndpointContext
from tritonup.targets.sagemaker import policies
from tritonup.targets.sagemaker.guard import aws_function
from tritonup.targets.sagemaker.settings import SageMakerSettings


def arm(
    site: EndpointContext, settings: SageMakerSettings, month: tuple[str, str] | None = None
) -> list[pulumi.Resource]:
    """Declare the guard, and return what must exist for it to be at work.

    `month` is the id and the region of the stack's monthly record.
    """
    name, label = pulumi.Output.concat(site.name, "-guard"), f"{site.prefix}-guard"
    function = _function(site, settings, name, label, month)
    schedule = aws.cloudwatch.EventRule(
        label,
        name=name,
        schedule_expression=aws_function.SCHEDULE,
        state="ENABLED",
        tags=site.tags,
        opts=site.after(),
    )
    permission = aws.lambda_.Permission(
        f"{label}-schedule",
        statement_id="schedule",
        action="lambda:InvokeFunction",
        function=function.name,
        principal="events.amazonaws.com",
        source_arn=schedule.arn,
        opts=site.after(),
    )
    target = aws.cloudwatch.EventTarget(
        label, target_id="guard", rule=schedule.name, arn=function.arn, opts=site.after(permission)
    )
    if settings.monthly_limit_usd is None:
        return [target]
    return [target, _budget(site, settings.monthly_limit_usd, function.name, function.arn)]


def _function(
    site: EndpointContext,
    settings: SageMakerSettings,
    name: pulumi.Output[str],
    label: str,
    month: tuple[str, str] | None,
) -> "aws.lambda_.Function":
    logs = aws.cloudwatch.LogGroup(
        label,
        name=pulumi.Output.concat("/aws/lambda/", name),
        retention_in_days=settings.log_retention_days,
        tags=site.tags,
        opts=site.after(),
    )
    known = pulumi.Output.all(name=site.name, id=site.deployment_id, logs=logs.arn)
    policy = known.apply(
        lambda it: aws_function.policy(
            endpoint_arn=site.account.arn("sagemaker", f"endpoint/{it['name']}"),
            deployment_id=it["id"],
            log_group_arn=it["logs"],
            month=month,
        )
    )
    role, granted = site.role("guard", "lambda.amazonaws.com", policy)
    notify_url = settings.notify_url.get_secret_value() if settings.notify_url else None
    variables = known.apply(
        lambda it: aws_function.environment(
            endpoint_name=it["name"], deployment_id=it["id"], notify_url=notify_url
        )
    )
    if notify_url:
        variables = variables.apply(pulumi.Output.secret)
    return aws.lambda_.Function(
        label,
        name=name,
        description="Deletes the endpoint before it passes a limit",
        role=role.arn,
        code=_code(),
        handler=aws_function.HANDLER,
        runtime=aws_function.RUNTIME,
        memory_size=aws_function.MEMORY_MB,
        timeout=aws_function.TIMEOUT_SECONDS,
        environment={"variables": variables},
        tags=site.tags,
        opts=site.after(granted),
    )


def _code() -> pulumi.AssetArchive:
    """As text, so that the state names no file that only this computer has."""
    with zipfile.ZipFile(io.BytesIO(aws_function.package())) as package:
        # Pulumi takes an empty text for no asset at all.
        texts = {path: package.read(path).decode() or "\n" for path in package.namelist()}
    return pulumi.AssetArchive({path: pulumi.StringAsset(text) for path, text in texts.items()})


def _budget(
    site: EndpointContext,
    limit_usd: float,
    function: pulumi.Output[str],
    function_arn: pulumi.Output[str],
) -> pulumi.Resource:
    label = f"{site.prefix}-budget"
    # Not encrypted: Budgets cannot use the key that AWS manages, and an alert holds no secret.
    topic = aws.sns.Topic(
        label, name=pulumi.Output.concat(site.name, "-budget"), tags=site.tags, opts=site.after()
    )
    publishers = topic.arn.apply(lambda arn: policies.budget_alerts(site.account, arn))
    opened = aws.sns.TopicPolicy(
        label, arn=topic.arn, policy=pulumi.Output.json_dumps(publishers), opts=site.after()
    )
    permission = aws.lambda_.Permission(
        label,
        statement_id="budget",
        action="lambda:InvokeFunction",
        function=function,
        principal="sns.amazonaws.com",
        source_arn=topic.arn,
        opts=site.after(),
    )
    subscription = aws.sns.TopicSubscription(
        label,
        topic=topic.arn,
        protocol="lambda",
        endpoint=function_arn,
        opts=site.after(permission),
    )
    return aws.budgets.Budget(
        label,
        name=site.deployment_id.apply(aws_function.budget_name),
        budget_type="COST",
        time_unit="MONTHLY",
        limit_amount=f"{limit_usd:.2f}",
        limit_unit="USD",
        notifications=[
            {
                "notification_type": "ACTUAL",
                "comparison_operator": "GREATER_THAN",
                "threshold": 100,
                "threshold_type": "PERCENTAGE",
                "subscriber_sns_topic_arns": [topic.arn],
            }
        ],
        tags=site.tags,
        opts=site.after(opened, subscription),
    )
