"""An endpoint's guard as `up` leaves it on AWS, for endpoints that are made without Pulumi."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tests.rig.aws.iam import REGION, arn
from tritonup.targets.sagemaker import policies
from tritonup.targets.sagemaker.guard import aws_function


class Schedule:
    def __init__(self, cloud, endpoint_name, region=REGION):
        self.name = name = f"{endpoint_name}-guard"
        self.events, self.functions, self.metrics = (
            cloud.client(service, region) for service in ("events", "lambda", "cloudwatch")
        )
        iam, trust = cloud.client("iam"), json.dumps(policies.trust("lambda.amazonaws.com"))
        with suppress(iam.exceptions.EntityAlreadyExistsException):
            iam.create_role(RoleName="guard", AssumeRolePolicyDocument=trust)
        function = self.functions.create_function(
            FunctionName=name,
            Role=arn("iam", "role/guard", region=""),
            Runtime=aws_function.RUNTIME,
            Handler=aws_function.HANDLER,
            Code={"ZipFile": aws_function.package()},
        )
        self.events.put_rule(Name=name, ScheduleExpression=aws_function.SCHEDULE, State="ENABLED")
        target = {"Id": "guard", "Arn": function["FunctionArn"]}
        self.events.put_targets(Rule=name, Targets=[target])

    def ran(self, *, ago=0, failing=False):
        """Lambda counts a run that fails among the invocations too."""
        point = {
            "Dimensions": [{"Name": "FunctionName", "Value": self.name}],
            "Timestamp": datetime.now(UTC) - timedelta(seconds=ago),
        }
        counts = {"Invocations": 1, "Errors": int(failing)}
        data = [point | {"MetricName": name, "Value": value} for name, value in counts.items()]
        self.metrics.put_metric_data(Namespace="AWS/Lambda", MetricData=data)

    def remove_target(self):
        self.events.remove_targets(Rule=self.name, Ids=["guard"])

    def remove_rule(self):
        self.remove_target()
        self.events.delete_rule(Name=self.name)

    def remove_function(self):
        self.functions.delete_function(FunctionName=self.name)

    def throttle(self):
        self.functions.put_function_concurrency(
            FunctionName=self.name, ReservedConcurrentExecutions=0
        )
