"""The guard on AWS: the Lambda's logic and the commands, on endpoints that start no Triton."""

import functools
import json
import time
from datetime import UTC, datetime

import boto3
import pytest

from tests.rig import aws
from tests.rig.aws.iam import ACCOUNT
from tests.support.project import Project
from tests.tritonup.guard.senders import budget_text
from tests.tritonup.guard.support import HOUR, ledger, until
from tests.tritonup_cli.guard.schedule import Schedule
from tests.tritonup_cli.guard.support import as_json, import_state, states
from tritonup.guard.errors import LedgerError
from tritonup.guard.ledger import Identity, new_id
from tritonup.targets.sagemaker.guard import aws_handler, endpoint_tags, lambda_health
from tritonup.targets.sagemaker.guard.endpoints import AwsError, SageMakerApi, budget_name

pytestmark = pytest.mark.integration

PRICES = {"ml.g4dn.xlarge": 1.0, "ml.g4dn.2xlarge": 3.0}
ROLE = "arn:aws:iam::123456789012:role/model"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aws")
    with aws.start(folder, folder / "bin") as cloud:
        cloud.sagemaker.boots, cloud.functions.scheduled = False, False
        cloud.sagemaker.quotas["ml.g4dn.xlarge"] = 99
        trust = {"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}}
        reads = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}
        trusts, policy = (
            json.dumps({"Version": "2012-10-17", "Statement": [statement]})
            for statement in (trust | {"Action": "sts:AssumeRole"}, reads)
        )
        iam = cloud.client("iam")
        iam.create_role(RoleName="model", AssumeRolePolicyDocument=trusts)
        iam.put_role_policy(RoleName="model", PolicyName="reads", PolicyDocument=policy)
        cloud.client("s3").create_bucket(Bucket="models")
        cloud.client("s3").put_object(Bucket="models", Key="m.tar.gz", Body=b"")
        for region in ("us-east-1", "eu-west-1"):
            image = f"123456789012.dkr.ecr.{region}.amazonaws.com/own:1"
            container = {"Image": image, "ModelDataUrl": "s3://models/m.tar.gz"}
            sagemaker = cloud.client("sagemaker", region)
            sagemaker.create_model(ModelName="m", PrimaryContainer=container, ExecutionRoleArn=ROLE)
            for kind in PRICES:
                variant = {"VariantName": "v", "ModelName": "m", "InitialInstanceCount": 1}
                sagemaker.create_endpoint_config(
                    EndpointConfigName=kind.replace(".", "-"),
                    ProductionVariants=[variant | {"InstanceType": kind}],
                )
        yield cloud


@pytest.fixture
def cloud(started, monkeypatch):
    for name, value in started.env.items():
        monkeypatch.setenv(name, value)
    yield started
    started.denied.clear()
    started.sagemaker.close()


@pytest.fixture
def project(cloud, tmp_path):
    made = Project(tmp_path, env=cloud.env)
    made.configure("sagemaker", target="sagemaker", region="us-east-1")
    return made


@functools.cache
def _deployer(cloud):
    return SageMakerApi(boto3.Session())


class Deployed:
    """An endpoint as `pulumi up` left it `age` seconds ago."""

    def __init__(self, cloud, *, age=HOUR, project="shop", region="us-east-1", wait=True, **limits):
        self.cloud, self.id = cloud, new_id()
        self.name, self.started = f"tritonup-{self.id}", int(time.time() - age)
        identity = Identity(self.id, project, "sagemaker")
        made = ledger(started=self.started, hourly=1, margin=900, identity=identity, **limits)
        tags = endpoint_tags.encode(made)
        for kind, usd in PRICES.items():
            tags |= endpoint_tags.encode_price(kind, usd)
        cloud.client("sagemaker", region).create_endpoint(
            EndpointName=self.name,
            EndpointConfigName="ml-g4dn-xlarge",
            Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
        )
        self.live = cloud.sagemaker.endpoints[self.name]
        self.region = region
        if wait:
            self.settle()
            self.live.modified = self.started

    def guarded(self):
        self.schedule = Schedule(self.cloud, self.name, self.region)
        self.schedule.ran()
        return self

    def held_by(self, project, account=ACCOUNT):
        outputs = {"endpointName": self.name, "region": self.region, "deploymentId": self.id}
        named = {"name": self.name, "account": {"id": account, "region": self.region}}
        kind = "pulumi-python:dynamic/tritonup:SageMakerName"
        import_state(project, "sagemaker", outputs, (kind, self.id, named))

    def settle(self):
        until(lambda: self.live.status == "InService")

    def tick(self, seconds, *, event=None, webhook=None):
        return aws_handler.enforce(
            _deployer(self.cloud),
            self.name,
            self.id,
            notify_url=webhook and webhook.url,
            event=event or {},
            now=self.started + seconds,
        )

    def used(self, seconds, count, metric="Invocations"):
        when = datetime.fromtimestamp(self.started + seconds, UTC)
        point = {"MetricName": metric, "Dimensions": self.live.dimensions, "Timestamp": when}
        self.cloud.client("cloudwatch").put_metric_data(
            Namespace="AWS/SageMaker", MetricData=[point | {"Value": count}]
        )

    def alert(self, name=None, **figures):
        return {
            "Records": [{"Sns": {"Message": budget_text(name or budget_name(self.id), **figures)}}]
        }


WITHIN = ("within limits", None)


def test_scaling_and_both_fleets_of_an_update_are_metered_until_the_budget_ends_it(cloud, webhook):
    it = Deployed(cloud, age=9 * HOUR, budget_usd=14, peak=3)
    it.live.fleet.count, it.live.modified = 3, it.started + 2 * HOUR
    assert it.tick(3 * HOUR, webhook=webhook) == WITHIN
    assert endpoint_tags.decode(it.live.tags).meter.spent(it.started + 3 * HOUR) == 2 + 3

    with cloud.sagemaker.held():
        cloud.client("sagemaker").update_endpoint(
            EndpointName=it.name, EndpointConfigName="ml-g4dn-2xlarge"
        )
        it.live.modified = it.started + 3 * HOUR
        assert (
            it.tick(3.5 * HOUR, webhook=webhook) == it.tick(3.5 * HOUR, webhook=webhook) == WITHIN
        )
        assert endpoint_tags.decode(it.live.tags).meter.spent(it.started + 3.5 * HOUR) == 5 + 3
        assert it.tick(4.3 * HOUR, webhook=webhook) == ("waiting", "budget")
        assert it.tick(4.4 * HOUR, webhook=webhook) == ("waiting", "budget")
    it.settle()
    assert it.tick(4.5 * HOUR, webhook=webhook) == ("gone", "budget")
    assert it.tick(5 * HOUR, webhook=webhook) == ("absent", None)
    assert len(webhook.texts) == 3
    for text, said in zip(webhook.texts, ("50%", "has cost $12.80", "confirms"), strict=True):
        assert said in text


def test_a_config_that_cannot_be_read_is_metered_dearly_but_only_meanwhile(cloud):
    it = Deployed(cloud, age=11 * HOUR, budget_usd=14)
    cloud.denied.add("sagemaker:DescribeEndpointConfig")
    assert it.tick(10 * HOUR) == WITHIN
    cloud.denied.clear()
    assert it.tick(10 * HOUR + 60) == WITHIN
    spent = endpoint_tags.decode(it.live.tags).meter.spent(it.started + 11 * HOUR)
    assert spent == pytest.approx(11 + 2 * 120 / HOUR, abs=1e-4)


def test_an_update_whose_second_fleet_is_not_described_is_metered_twice(cloud):
    it = Deployed(cloud)
    it.live.status = "Updating"
    assert _deployer(cloud).endpoint(it.name).instances == {"ml.g4dn.xlarge": 2}


def test_an_endpoint_whose_limits_cannot_be_read_is_reported_once(cloud, webhook):
    it = Deployed(cloud, ttl=60)
    del it.live.tags[endpoint_tags.LIMITS]
    for _ in range(2):
        with pytest.raises(LedgerError):
            it.tick(HOUR, webhook=webhook)
    assert ["goes on billing" in text for text in webhook.texts] == [True]


def test_a_deletion_outlasts_a_lost_link_and_throttling_but_not_a_denial(cloud, monkeypatch):
    it, client = Deployed(cloud), SageMakerApi(boto3.Session())
    codes, read = ["AccessDeniedException", "", "ThrottlingException"], client.read

    def unsteady(*arguments):
        if codes:
            raise AwsError("refused", codes.pop(0))
        return read(*arguments)

    monkeypatch.setattr(client, "read", unsteady)
    with pytest.raises(AwsError):
        client.delete(it.name, it.id)
    client.delete(it.name, it.id)
    assert it.name not in cloud.sagemaker.endpoints


def test_idleness_follows_cloudwatch_and_a_failed_query_is_never_idleness(cloud):
    it = Deployed(cloud, age=9 * HOUR, idle_timeout=HOUR)
    it.used(3000, 5)
    assert it.tick(1.5 * HOUR) == WITHIN
    it.used(2 * HOUR, 1, "ConcurrentRequestsPerModel")
    assert it.tick(2.9 * HOUR) == WITHIN
    it.used(3.4 * HOUR, 0)
    cloud.denied.add("cloudwatch:GetMetricStatistics")
    assert it.tick(3.5 * HOUR) == WITHIN
    cloud.denied.clear()
    assert it.tick(3.5 * HOUR) == ("gone", "idle")


def test_only_its_own_budgets_actual_spend_over_the_limit_in_force_counts(cloud):
    it = Deployed(cloud, monthly_limit_usd=1200)
    assert it.tick(60, event=it.alert("marketing")) == WITHIN
    assert it.tick(60, event=it.alert(kind="FORECASTED")) == WITHIN
    assert it.tick(60, event=it.alert(budgeted="500.00", actual="510.00")) == WITHIN  # Extended.
    it.live.tags[endpoint_tags.DEPLOYMENT] = new_id()
    assert it.tick(60, event=it.alert()) == ("foreign", None)
    it.live.tags[endpoint_tags.DEPLOYMENT] = it.id
    assert it.tick(60, event=it.alert()) == ("gone", "monthly")


def test_reap_finds_endpoints_by_their_tags_in_every_region(cloud, project):
    late, far = (Deployed(cloud, ttl=60, region=r) for r in ("us-east-1", "eu-west-1"))
    idle, busy = (Deployed(cloud, idle_timeout=1800) for _ in range(2))
    busy.guarded().used(HOUR - 600, 1)
    monthly = Deployed(cloud, monthly_limit_usd=100)
    cloud.client("budgets").create_budget(
        AccountId="123456789012",
        Budget={
            "BudgetName": budget_name(monthly.id),
            "BudgetType": "COST",
            "TimeUnit": "MONTHLY",
            "BudgetLimit": {"Amount": "100", "Unit": "USD"},
            "CalculatedSpend": {"ActualSpend": {"Amount": "100.50", "Unit": "USD"}},
        },
    )
    cloud.client("sagemaker").create_endpoint(
        EndpointName="theirs", EndpointConfigName="ml-g4dn-xlarge"
    )
    assert states(as_json(project, "reap", "--region", "all")) == {
        late.name: ("torn down", "ttl"),
        far.name: ("torn down", "ttl"),
        idle.name: ("torn down", "idle"),
        monthly.name: ("torn down", "monthly"),
        busy.name: ("within limits", "idle"),
    }
    assert set(cloud.sagemaker.endpoints) == {busy.name, "theirs"}
    cloud.denied.add("sagemaker:ListTags")
    assert "ListTags" in as_json(project, "reap", code=1)["problems"][0]


def test_the_lambda_finishes_what_reap_could_not_wait_for(cloud, project):
    with cloud.sagemaker.held():
        it = Deployed(cloud, project=project.name, budget_usd=14, wait=False)
        named = ("--now", "-s", "sagemaker", "--deployment", it.id)
        report = as_json(project, "reap", *named, "--timeout", "1s", code=1)
        assert "it is Creating" in report["servers"][0]["problems"][0]
    it.settle()
    assert it.tick(HOUR) == ("gone", "request")


def test_cost_counts_invocations_and_the_lambda_obeys_extend(cloud, project):
    it = Deployed(cloud, project=project.name, age=2 * HOUR, ttl=3 * HOUR).guarded()
    it.used(60, 1500)
    it.used(HOUR, 2500)
    shown = as_json(project, "cost", "--stack", "sagemaker")
    assert shown["inferences"] == 4000
    assert shown["usdPerThousandInferences"] == pytest.approx(0.5, abs=0.02)
    project.tritonup("extend", "--stack", "sagemaker", "--deployment", it.id, "--ttl", "5h")
    assert it.tick(5 * HOUR - 1) == WITHIN
    assert it.tick(5 * HOUR) == ("gone", "ttl")


def test_the_state_leads_to_an_endpoint_whatever_the_stack_is_now_called_or_says(cloud, project):
    project.init_stack("sagemaker", target="sagemakr", region="us-east-1")
    it = Deployed(cloud, project=project.name, region="eu-west-1", ttl=3 * HOUR).guarded()
    it.held_by(project)
    project.pulumi("stack", "rename", "prod")
    shown = as_json(project, "cost")
    assert (shown["state"], shown["deploymentId"], shown["guard"]) == ("billing", it.id, "working")

    it.schedule.events.disable_rule(Name=it.schedule.name)
    report = as_json(project, "status", code=1)
    assert (report["health"], report["guard"]) == ("ready", "not working")
    assert (report["spend"]["endsAt"], "is disabled" in report["notes"][0]) == (None, True)
    (server,) = as_json(project, "reap", "--stack", "prod", code=1)["servers"]
    assert (server["endsAt"], "is disabled" in server["problems"][0]) == (None, True)


def test_an_endpoint_is_gone_only_in_its_own_account_and_region(cloud, project):
    project.init_stack("sagemaker")
    it = Deployed(cloud, project=project.name, ttl=3 * HOUR)
    _deployer(cloud).delete(it.name, it.id)
    it.held_by(project, account="999999999999")
    for command in (["cost"], ["status"], ["reap", "--dry-run"]):
        refusal = project.tritonup(*command, check=False)
        assert refusal.code == 1
        assert "in the AWS account 999999999999" in refusal.output
        assert "No deployment" not in refusal.output
    it.held_by(project)
    elsewhere = as_json(project, "reap", "-s", "sagemaker", "--region", "eu-west-1", code=1)
    assert "us-east-1 on AWS, which was not searched" in elsewhere["problems"][0]
    assert as_json(project, "cost")["state"] == "gone"


@pytest.mark.parametrize(
    ("harm", "age", "state", "said"),
    [
        (lambda it: it.ran(), HOUR, "working", ""),
        (lambda it: it.ran(ago=900), HOUR, "not working", "has not run for 10 minutes"),
        (lambda it: it.ran(failing=True), HOUR, "not working", "has failed at every run"),
        (lambda it: None, 120, "not checked", "It is new"),
        (Schedule.remove_target, 120, "not working", "does not call it"),
        (Schedule.remove_rule, 120, "not working", "-guard, does not exist"),
        (Schedule.remove_function, 120, "not working", "-guard does not exist"),
        (Schedule.throttle, 120, "not working", "is throttled"),
    ],
)
def test_a_lambda_that_no_longer_runs_is_noticed(cloud, harm, age, state, said):
    name, now = f"tritonup-{new_id()}", time.time()
    harm(Schedule(cloud, name))
    health = lambda_health.check(cloud.client, name, started=now - age, now=now)
    assert (health.state, said in health.reason) == (state, True)


def test_a_narrow_policy_judges_the_lambda_by_its_runs_or_says_that_it_cannot(cloud):
    name, now = f"tritonup-{new_id()}", time.time()
    Schedule(cloud, name).ran()
    check = functools.partial(lambda_health.check, boto3.client, name, started=0, now=now)
    cloud.denied |= {"events:DescribeRule", "lambda:GET"}
    assert check().state == "working"
    cloud.denied.add("cloudwatch:GetMetricStatistics")
    assert check().state == "not checked"
