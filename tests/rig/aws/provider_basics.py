"""The stand-in provider's buckets, roles, log groups and secrets."""

from tests.rig.aws.bridge import api, in_place, is_json, resource, tag_list
from tests.rig.aws.iam import arn


def _create_bucket(aws, inputs):
    s3, name = aws("s3"), inputs["bucket"]
    region = s3.meta.region_name
    place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=name, **({} if region == "us-east-1" else place))
    return _tag_bucket(aws, inputs)


def _tag_bucket(aws, inputs):
    name = inputs["bucket"]
    aws("s3").put_bucket_tagging(Bucket=name, Tagging={"TagSet": tag_list(inputs)})
    return name, {"arn": f"arn:aws:s3:::{name}"}


def _delete_bucket(aws, name, state):
    s3 = aws("s3")
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=name):
        for item in page.get("Contents", ()) if state.get("forceDestroy") else ():
            s3.delete_object(Bucket=name, Key=item["Key"])
    s3.delete_bucket(Bucket=name)


def _block_access(aws, inputs):
    rules = api({key: value for key, value in inputs.items() if key != "bucket"})
    aws("s3").put_public_access_block(Bucket=inputs["bucket"], PublicAccessBlockConfiguration=rules)
    return inputs["bucket"], {}


def _encrypt(aws, inputs):
    defaults = [rule["applyServerSideEncryptionByDefault"] for rule in inputs["rules"]]
    rules = [
        {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": one["sseAlgorithm"]}}
        for one in defaults
    ]
    aws("s3").put_bucket_encryption(
        Bucket=inputs["bucket"], ServerSideEncryptionConfiguration={"Rules": rules}
    )
    return inputs["bucket"], {}


def _create_role(aws, inputs):
    role = aws("iam").create_role(
        RoleName=inputs["name"],
        AssumeRolePolicyDocument=inputs["assumeRolePolicy"],
        Tags=tag_list(inputs),
    )["Role"]
    return inputs["name"], {"arn": role["Arn"]}


def _update_role(aws, name, state, inputs):
    aws("iam").update_assume_role_policy(RoleName=name, PolicyDocument=inputs["assumeRolePolicy"])
    aws("iam").tag_role(RoleName=name, Tags=tag_list(inputs))


def _policy_names(state):
    return {"RoleName": state["role"], "PolicyName": state["name"]}


def _put_policy(aws, inputs):
    aws("iam").put_role_policy(**_policy_names(inputs), PolicyDocument=inputs["policy"])
    return f"{inputs['role']}:{inputs['name']}", {}


def _create_group(aws, inputs):
    aws("logs").create_log_group(logGroupName=inputs["name"], tags=inputs["tags"])
    return _retain(aws, inputs)


def _retain(aws, inputs):
    logs, name = aws("logs"), inputs["name"]
    if "retentionInDays" in inputs:
        logs.put_retention_policy(logGroupName=name, retentionInDays=inputs["retentionInDays"])
    return name, {"arn": arn("logs", f"log-group:{name}", logs.meta.region_name)}


def _read_group(aws, name, state):
    groups = aws("logs").describe_log_groups(logGroupNamePrefix=name)["logGroups"]
    return next((group for group in groups if group["logGroupName"] == name), None)


def _create_secret(aws, inputs):
    made = aws("secretsmanager").create_secret(Name=inputs["name"], Tags=tag_list(inputs))
    return made["ARN"], {"arn": made["ARN"]}


def _delete_secret(aws, secret, state):
    days = state.get("recoveryWindowInDays", 30)
    how = {"RecoveryWindowInDays": days} if days else {"ForceDeleteWithoutRecovery": True}
    aws("secretsmanager").delete_secret(SecretId=secret, **how)


def _put_value(aws, inputs):
    made = aws("secretsmanager").put_secret_value(
        SecretId=inputs["secretId"], SecretString=inputs["secretString"]
    )
    return f"{made['ARN']}|{made['VersionId']}", {"versionId": made["VersionId"]}


RESOURCES = {
    "aws:s3/bucket:Bucket": resource(
        "bucket forceDestroy tags",
        fixed="bucket",
        auto_name="bucket",
        outputs=["arn"],
        create=_create_bucket,
        read=lambda aws, name, _: aws("s3").head_bucket(Bucket=name),
        update=in_place(_tag_bucket),
        delete=_delete_bucket,
    ),
    "aws:s3/bucketPublicAccessBlock:BucketPublicAccessBlock": resource(
        "bucket* blockPublicAcls blockPublicPolicy ignorePublicAcls restrictPublicBuckets",
        fixed="bucket",
        create=_block_access,
        read=lambda aws, name, _: aws("s3").get_public_access_block(Bucket=name),
        update=in_place(_block_access),
        delete=lambda aws, name, _: aws("s3").delete_public_access_block(Bucket=name),
    ),
    "aws:s3/bucketServerSideEncryptionConfiguration:BucketServerSideEncryptionConfiguration": resource(  # noqa: E501
        "bucket* rules*",
        fixed="bucket",
        create=_encrypt,
        read=lambda aws, name, _: aws("s3").get_bucket_encryption(Bucket=name),
        update=in_place(_encrypt),
        delete=lambda aws, name, _: aws("s3").delete_bucket_encryption(Bucket=name),
    ),
    "aws:iam/role:Role": resource(
        "name assumeRolePolicy* tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        validate=is_json("assumeRolePolicy"),
        create=_create_role,
        read=lambda aws, name, _: aws("iam").get_role(RoleName=name),
        update=_update_role,
        delete=lambda aws, name, _: aws("iam").delete_role(RoleName=name),
    ),
    "aws:iam/rolePolicy:RolePolicy": resource(
        "name role* policy*",
        fixed="name role",
        auto_name="name",
        validate=is_json("policy"),
        create=_put_policy,
        read=lambda aws, _, state: aws("iam").get_role_policy(**_policy_names(state)),
        update=in_place(_put_policy),
        delete=lambda aws, _, state: aws("iam").delete_role_policy(**_policy_names(state)),
    ),
    "aws:cloudwatch/logGroup:LogGroup": resource(
        "name retentionInDays tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_create_group,
        read=_read_group,
        update=in_place(_retain),
        delete=lambda aws, name, _: aws("logs").delete_log_group(logGroupName=name),
    ),
    "aws:secretsmanager/secret:Secret": resource(
        "name recoveryWindowInDays tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_create_secret,
        read=lambda aws, secret, _: aws("secretsmanager").describe_secret(SecretId=secret),
        update=lambda aws, secret, state, inputs: {},
        delete=_delete_secret,
    ),
    "aws:secretsmanager/secretVersion:SecretVersion": resource(
        "secretId* secretString",
        outputs=["versionId"],
        create=_put_value,
        read=lambda aws, _, state: aws("secretsmanager").get_secret_value(
            SecretId=state["secretId"], VersionId=state["versionId"]
        ),
        delete=lambda aws, _, state: None,  # AWS has no call that deletes a version.
    ),
}
