"""What Pulumi's resource types are called in Terraform."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kind:
    type: str
    auto_name: str | None = None  # The property that defaults to "<resource name>-<7 hex>".
    renamed: Mapping[str, str] = field(default_factory=dict)  # From Pulumi's name for a property.


KINDS = {
    "aws:appautoscaling/policy:Policy": Kind("aws_appautoscaling_policy", "name"),
    "aws:appautoscaling/target:Target": Kind("aws_appautoscaling_target"),
    "aws:budgets/budget:Budget": Kind("aws_budgets_budget", "name"),
    "aws:cloudwatch/eventRule:EventRule": Kind("aws_cloudwatch_event_rule", "name"),
    "aws:cloudwatch/eventTarget:EventTarget": Kind("aws_cloudwatch_event_target", "targetId"),
    "aws:cloudwatch/logGroup:LogGroup": Kind("aws_cloudwatch_log_group", "name"),
    "aws:iam/role:Role": Kind("aws_iam_role", "name"),
    "aws:iam/rolePolicy:RolePolicy": Kind("aws_iam_role_policy", "name"),
    "aws:lambda/function:Function": Kind(
        "aws_lambda_function", "name", {"name": "functionName", "code": "filename"}
    ),
    "aws:lambda/permission:Permission": Kind(
        "aws_lambda_permission", "statementId", {"function": "functionName"}
    ),
    "aws:s3/bucket:Bucket": Kind("aws_s3_bucket", "bucket"),
    "aws:s3/bucketPublicAccessBlock:BucketPublicAccessBlock": Kind(
        "aws_s3_bucket_public_access_block"
    ),
    "aws:s3/bucketServerSideEncryptionConfiguration:BucketServerSideEncryptionConfiguration": Kind(
        "aws_s3_bucket_server_side_encryption_configuration"
    ),
    "aws:sagemaker/endpoint:Endpoint": Kind("aws_sagemaker_endpoint", "name"),
    "aws:sagemaker/endpointConfiguration:EndpointConfiguration": Kind(
        "aws_sagemaker_endpoint_configuration", "name"
    ),
    "aws:sagemaker/model:Model": Kind("aws_sagemaker_model", "name"),
    "aws:secretsmanager/secret:Secret": Kind("aws_secretsmanager_secret", "name"),
    "aws:secretsmanager/secretVersion:SecretVersion": Kind("aws_secretsmanager_secret_version"),
    "aws:sns/topic:Topic": Kind("aws_sns_topic", "name"),
    "aws:sns/topicPolicy:TopicPolicy": Kind("aws_sns_topic_policy"),
    "aws:sns/topicSubscription:TopicSubscription": Kind(
        "aws_sns_topic_subscription", renamed={"topic": "topicArn"}
    ),
}
