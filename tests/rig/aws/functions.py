"""Runs deployed Lambda packages: on their schedules, and on what Budgets sends through SNS."""

import importlib.util
import io
import json
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import zipfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from moto.awslambda.models import lambda_backends
from werkzeug.wrappers import Response

from tests.rig.aws.iam import ACCOUNT, REGION, admits

# All that Lambda's Python has beyond the standard library.
_PROVIDED = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3")
_BOOTSTRAP = (
    "import json, pkgutil, sys; sys.path[:0] = sys.argv[2:]; "
    "handler = pkgutil.resolve_name(':'.join(sys.argv[1].rsplit('.', 1))); "
    "print(json.dumps(handler(json.load(sys.stdin), None)))"
)


class Functions:
    def __init__(self, cloud):
        self._cloud = cloud
        self.scheduled = True  # False: schedules fire only on `tick`.
        self._closed = threading.Event()
        threading.Thread(target=self._every_minute, daemon=True).start()

    def close(self):
        self._closed.set()

    def tick(self, region=REGION):
        """Fire each schedule, and return what the functions returned."""
        events = self._cloud.client("events", region)
        return [
            self._invoke(target["Arn"], "events", rule["Arn"], {"source": "aws.events"})
            for rule in events.list_rules()["Rules"]
            if rule.get("ScheduleExpression") and rule["State"] == "ENABLED"
            for target in events.list_targets_by_rule(Rule=rule["Name"])["Targets"]
        ]

    def bill(self, actual_usd):
        """Have Budgets notice the month's cost, and return what the alerted functions returned."""
        results, budgets = [], self._cloud.client("budgets")
        for budget in budgets.describe_budgets(AccountId=ACCOUNT).get("Budgets", ()):
            name, limit = budget["BudgetName"], float(budget["BudgetLimit"]["Amount"])
            for rule, subscribers in self._cloud.budgets.alerts(name):
                threshold = limit * rule["Threshold"] / 100
                if rule["NotificationType"] != "ACTUAL" or actual_usd <= threshold:
                    continue
                text = Path(__file__).with_name("budget_alert.txt").read_text()
                figures = {"limit": limit, "threshold": threshold, "actual": actual_usd}
                date = f"{datetime.now(UTC):%B %d, %Y}"
                text = text.format(date=date, account=ACCOUNT, name=name, **figures)
                subject = f"AWS Budgets: {name} has exceeded your alert threshold"
                for topic in (subscriber["Address"] for subscriber in subscribers):
                    sns = self._cloud.client("sns", topic.split(":")[3])
                    policy = sns.get_topic_attributes(TopicArn=topic)["Attributes"]["Policy"]
                    if admits(json.loads(policy), "budgets.amazonaws.com", "sns:Publish"):
                        results += self._deliver(topic, subject, text)
        return results

    def Publish(self, call, arguments):
        """moto would want Docker to run a function."""
        message = (arguments["TopicArn"], arguments.get("Subject"), arguments["Message"])
        threading.Thread(target=self._deliver, args=message, daemon=True).start()
        result = f"<PublishResult><MessageId>{uuid.uuid4()}</MessageId></PublishResult>"
        return Response(f"<PublishResponse>{result}</PublishResponse>", content_type="text/xml")

    def _every_minute(self):
        while not self._closed.wait(60):
            for region in {call.region for call in self._cloud.calls if self.scheduled}:
                self.tick(region)

    def _deliver(self, topic, subject, text):
        sns = self._cloud.client("sns", topic.split(":")[3])
        message = {"Type": "Notification", "TopicArn": topic, "Subject": subject, "Message": text}
        event = {"Records": [{"EventSource": "aws:sns", "Sns": message}]}
        return [
            self._invoke(subscription["Endpoint"], "sns", topic, event)
            for subscription in sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
            if subscription["Protocol"] == "lambda"
        ]

    def _invoke(self, function_arn, service, source_arn, event):
        """The function's result; a failure is a result with `errorMessage`, as on AWS."""
        region, name = function_arn.split(":")[3], function_arn.split(":")[6]
        client = self._cloud.client("lambda", region)
        try:
            config = client.get_function_configuration(FunctionName=name)
            statements = json.loads(client.get_policy(FunctionName=name)["Policy"])["Statement"]
        except client.exceptions.ResourceNotFoundException as error:
            return {"errorMessage": str(error)}
        own = [one for one in statements if source_arn in json.dumps(one.get("Condition"))]
        if not admits({"Statement": own}, f"{service}.amazonaws.com", "lambda:InvokeFunction"):
            return {"errorMessage": f"{source_arn} may not invoke {name}"}
        environment = {
            **config.get("Environment", {}).get("Variables", {}),
            **self._cloud.roles.assume(config["Role"], "lambda.amazonaws.com"),
            **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), region),
            "AWS_ENDPOINT_URL": self._cloud.url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        code = lambda_backends[ACCOUNT][region].get_function(name).code_bytes
        with tempfile.TemporaryDirectory(dir=self._cloud.workdir) as folder:
            task, provided = Path(folder, "task"), Path(folder, "runtime")
            zipfile.ZipFile(io.BytesIO(code)).extractall(task)
            provided.mkdir()
            for spec in filter(None, map(importlib.util.find_spec, _PROVIDED)):
                source = Path((spec.submodule_search_locations or [spec.origin])[0])
                (provided / source.name).symlink_to(source)
            done = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, config["Handler"], task, provided],
                input=json.dumps(event),
                capture_output=True,
                text=True,
                env=environment,
                timeout=config["Timeout"],
            )
        self._log(region, name, done.stdout + done.stderr)
        about = {"Dimensions": [{"Name": "FunctionName", "Value": name}]}
        counts = {"Invocations": 1, "Errors": int(done.returncode != 0)}
        points = [about | {"MetricName": metric, "Value": n} for metric, n in counts.items()]
        metrics = self._cloud.client("cloudwatch", region)
        metrics.put_metric_data(Namespace="AWS/Lambda", MetricData=points)
        if done.returncode:
            return {"errorMessage": done.stderr}
        return json.loads(done.stdout.splitlines()[-1])

    def _log(self, region, name, text):
        """Each line is an event."""
        logs, now = self._cloud.client("logs", region), int(time.time() * 1000)
        stream = {"logGroupName": f"/aws/lambda/{name}", "logStreamName": uuid.uuid4().hex}
        events = [{"timestamp": now, "message": f"{line}\n"} for line in text.splitlines()]
        with suppress(logs.exceptions.ResourceNotFoundException):
            logs.create_log_stream(**stream)
            logs.put_log_events(**stream, logEvents=events)
