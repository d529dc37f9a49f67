"""`monthlyBudgetUsd` and jobs' leases on endpoints that start no Triton, at $0.736 an hour."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import boto3
import pytest

from infra.sagemaker import providers
from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import beyond_the_documented_policy
from tests.rig.aws.iam import REGION
from tests.rig.aws.ledger import age
from tests.support.triton import write_scale_model
from tritonup.errors import DeployError
from tritonup.guard import months, policy
from tritonup.guard.errors import GuardError, MonthUsedError
from tritonup.guard.ledger import HOUR, new_id
from tritonup.guard.month_record import MonthRecord
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import rollout
from tritonup.targets.sagemaker.client import ValidatingClient
from tritonup.targets.sagemaker.cloud import EndpointServer
from tritonup.targets.sagemaker.guard import aws_handler, endpoint_tags, last_words
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore

pytestmark = pytest.mark.integration
exhaustive = pytest.mark.exhaustive
RATE = 0.736
WITHIN = ("within limits", None)


@pytest.fixture(autouse=True)
def _mid_month(monkeypatch):
    """No test may straddle the turn of a month by chance."""
    real = time.time
    shift = months.start(months.of(real())) + 15 * 24 * HOUR - real()
    monkeypatch.setattr(time, "time", lambda: real() + shift)


class Stack(Deployer):
    def up(self, **settings):
        self.configure(**settings)
        self.admit()
        self.begin()
        self.watch()
        self.confirm(ValidatingClient("", region=REGION, signatures=self.serving.signatures))

    @property
    def ledger(self):
        return endpoint_tags.decode(self.live.tags)

    @property
    def server(self):
        return EndpointServer(self.endpoint.aws, self.endpoint.observe(), self.identity)

    def month(self, now=None, home=None):
        store = ParameterStore(self.endpoint.aws, home)
        return MonthRecord(store, self.month_id).read(now or time.time())

    def tick(self, now):
        names = (self.name, self.identity.deployment_id)
        return aws_handler.enforce(self.endpoint.aws, *names, notify_url=None, event={}, now=now)

    def destroy(self):
        order = providers.order_props(self.settings, RATE, self.month_id)
        props = {"account": providers.account_props(self.endpoint.account), "order": order}
        props |= {"endpoint": self.name, "deploymentId": self.identity.deployment_id}
        providers.LeaseProvider().delete(self.name, props)

    def successor(self):
        """The same stack after `destroy`."""
        made = Stack(self.cloud, self.repository, **self.values)
        made.month_id = self.month_id
        return made


@pytest.fixture
def stack(cloud, tmp_path):
    cloud.sagemaker.boots = False
    yield Stack(cloud, write_scale_model(tmp_path).parent, monthlyBudgetUsd=20)
    cloud.sagemaker.close()
    cloud.sagemaker.tags_while_busy = True
    cloud.denied.clear()
    cloud.closed_regions.clear()
    assert beyond_the_documented_policy(cloud) == []
    assert {one.tier for one in cloud.parameters.stored.values()} <= {"Standard"}


def cents(usd):
    return pytest.approx(usd, abs=0.03)


def test_the_budget_is_held_before_the_create_and_the_rest_comes_back_at_the_end(stack):
    stack.configure()
    stack.admit()
    assert (stack.live, stack.month().left_usd(20)) == (None, cents(6))

    stack.begin()
    stack.watch()
    age(stack.live, 2 * HOUR)
    stack.server.delete(policy.REQUEST, 60)

    month = stack.month()
    assert (month.spent_usd, month.reserved_usd) == (cents(2 * RATE), 0)


def test_the_lambda_ends_the_month_and_no_later_deployment_gets_another(stack):
    stack.up(monthlyBudgetUsd=3)
    ends = stack.ledger.started + 3 / RATE * HOUR - 900

    assert stack.tick(ends - 5) == WITHIN
    assert stack.tick(ends + 5) == ("gone", policy.MONTH)

    assert stack.month().spent_usd == cents(3 - RATE / 4)
    after_destroy = stack.successor()
    with pytest.raises(MonthUsedError, match=r"\$0\.1\d is left .* needs over \$0\.74"):
        after_destroy.up()
    assert after_destroy.live is None
    assert stack.month().reserved_usd == 0


def test_an_endpoint_goes_once_no_job_has_a_live_lease(cloud, stack):
    first, second = new_id(), new_id()
    stack.job = first
    stack.up(monthlyBudgetUsd=None)
    server, now = stack.server, time.time()
    assert server.leases().keys() == {first}
    assert stack.tick(now + 280) == WITHIN

    age(stack.live, 301)
    assert server.observe(now).verdict.cause == policy.LEASE
    assert server.renew_lease(second)
    assert stack.server.leases().keys() == {second}
    assert stack.tick(now + 290) == WITHIN

    server.drop_lease(second)
    assert stack.tick(now) == ("gone", policy.LEASE)
    assert not server.renew_lease(second)
    server.drop_lease(second)


def test_the_log_tells_of_a_teardown_until_another_endpoint_runs(stack):
    ledger = rollout.EndpointOrder(stack.identity, parse_settings(stack.values), 1).plan(
        None, new_config=True, now=1000
    )
    log = ["within limits\n", last_words.write("ttl", ledger.ledger, 8200) + "\n", "absent\n"]

    assert last_words.read(log) == ("ttl", 8200, 2)
    assert last_words.read([*log, "within limits\n"]) is None


@exhaustive
def test_a_long_create_that_takes_no_tags_costs_a_job_neither_lease_nor_endpoint(cloud, stack):
    stack.job, cloud.sagemaker.tags_while_busy = new_id(), False
    stack.configure()
    stack.admit()
    with cloud.sagemaker.held():
        stack.begin()
        age(stack.live, 1200)
        assert stack.server.renew_lease(stack.job)
        assert stack.tick(time.time()) == WITHIN
    stack.endpoint.settled(print)

    assert stack.tick(time.time() + 100) == WITHIN
    assert stack.tick(time.time() + 125) == ("gone", policy.LEASE)


@exhaustive
def test_a_renewal_while_the_lambda_judges_keeps_the_endpoint(stack, monkeypatch):
    stack.job = new_id()
    stack.up(idleTimeout="1h")
    age(stack.live, 400)
    monkeypatch.setattr(
        SageMakerApi, "last_used", lambda *_: stack.server.renew_lease(stack.job) and None
    )

    assert stack.tick(time.time()) == WITHIN


@exhaustive
def test_a_job_never_takes_the_users_endpoint_and_the_user_may_take_a_jobs(stack):
    stack.job = new_id()
    stack.up()
    stack.job = None
    stack.admit()
    assert stack.tick(time.time() + HOUR) == WITHIN

    stack.job = new_id()
    stack.admit()
    assert (stack.ledger.leased, stack.job in stack.server.leases()) == (False, False)


@exhaustive
def test_the_next_job_replaces_an_endpoint_that_a_stopped_job_could_not_wait_for(cloud, stack):
    stack.job = new_id()
    stack.configure(budgetUsd=None)
    stack.admit()
    with cloud.sagemaker.held():
        stack.begin()
        with pytest.raises(GuardError, match="it is Creating"):
            stack.server.delete(policy.JOB, 1)

    stack.job = new_id()
    stack.up()

    assert stack.server.leases().keys() == {stack.job}
    assert stack.ledger.allowance.usd == cents(20)
    assert stack.tick(time.time()) == WITHIN


@exhaustive
def test_a_failed_create_costs_its_time_and_one_that_never_began_costs_nothing(cloud, stack):
    stack.configure()
    stack.admit()
    assert not stack.watch(start_seconds=0)
    rollout.give_back(stack.endpoint, stack.admission.tags)
    assert stack.month(time.time() + 3 * HOUR).left_usd(20) == 20

    cloud.sagemaker.fail_next = "Unable to provision requested ML compute capacity."
    stack.admit()
    with cloud.sagemaker.held():
        stack.begin()
        age(stack.live, HOUR / 2)
    with pytest.raises(DeployError, match="Unable to provision"):
        stack.watch()

    assert stack.month(time.time() + 3 * HOUR).left_usd(20) == cents(20 - RATE / 2)


@exhaustive
def test_a_create_that_began_after_its_hold_was_given_back_is_held_again(stack):
    stack.configure()
    stack.admit()
    rollout.give_back(stack.endpoint, stack.admission.tags)
    stack.begin()
    stack.watch()

    stack.confirm(ValidatingClient("", region=REGION, signatures=stack.serving.signatures))

    assert stack.month().left_usd(20) == cents(6)
    stack.destroy()
    assert stack.month().left_usd(20) == cents(20)


@exhaustive
def test_an_hour_that_nothing_can_stop_is_held_at_the_peak_whatever_the_ttl(stack):
    stack.configure(budgetUsd=None, ttl="5m", maxReplicas=4)
    with pytest.raises(MonthUsedError, match=r"needs over \$2\.94"):
        stack.admit(monthlyBudgetUsd=2.9)

    stack.admit(monthlyBudgetUsd=20)

    assert stack.month().reserved_usd == cents(1.25 * 4 * RATE)
    assert endpoint_tags.decode(stack.admission.tags).limits.ttl == 300


@exhaustive
def test_an_update_needs_an_hour_of_both_fleets_and_keeps_the_spend(stack):
    stack.up(monthlyBudgetUsd=3)
    age(stack.live, 2.5 * HOUR)
    with pytest.raises(GuardError, match=r"(?s)needs over \$1\.47.*Still in force"):
        stack.up()

    stack.up(monthlyBudgetUsd=20, instanceType="ml.g4dn.2xlarge")
    assert stack.ledger.allowance.budget_usd == 20
    stack.destroy()

    assert stack.month().left_usd(20) == cents(20 - 2.5 * RATE)


@exhaustive
def test_extend_holds_more_and_cannot_pass_the_month(stack):
    stack.up()
    ledger = stack.ledger

    stack.server.write(
        ledger.succeeded_by(replace(ledger, limits=replace(ledger.limits, budget_usd=99)))
    )

    assert stack.month().left_usd(20) == 0
    assert policy.month_ends(stack.ledger, ledger.started) is not None
    stack.destroy()
    assert stack.month().left_usd(20) == cents(20)


@exhaustive
def test_an_endpoint_that_runs_into_the_next_month_is_split_and_gets_that_months_budget(stack):
    stack.up(budgetUsd=None, monthlyBudgetUsd=540)
    started = stack.ledger.started
    turn = months.start(months.of(started) + 1)

    assert stack.tick(turn + 100 * HOUR) == WITHIN
    stack.live.fleet.count, stack.live.modified = 4, turn + 100 * HOUR
    ends = turn + 100 * HOUR + (540 - 100 * RATE) / (4 * RATE) * HOUR - 900
    assert stack.tick(ends - 60) == WITHIN
    assert stack.tick(ends + 60) == ("gone", policy.MONTH)

    assert stack.month(turn - 1).spent_usd == cents((turn - started) / HOUR * RATE)
    assert 539 < stack.month(ends + HOUR).spent_usd <= 540


@exhaustive
def test_an_endpoint_without_a_last_report_counts_until_the_next_up_or_destroy(cloud, stack):
    stack.up()
    cloud.denied.add("ssm:PutParameter")
    assert stack.tick(stack.ledger.started + 20 * HOUR) == ("gone", policy.BUDGET)
    cloud.denied.clear()

    assert stack.month(time.time() + 2 * HOUR).spent_usd == cents(2 * RATE)
    assert stack.month().left_usd(20) == cents(6)
    stack.destroy()
    assert stack.month(time.time() + 2 * HOUR).left_usd(20) == cents(20)


@exhaustive
def test_the_lambda_records_an_endpoint_that_somebody_else_is_deleting(stack):
    stack.up()
    stack.live.status = "Deleting"

    assert stack.tick(stack.ledger.started + HOUR) == ("deleting", None)

    month = stack.month(time.time() + 3 * HOUR)
    assert (month.spent_usd, month.reserved_usd) == (cents(RATE), 0)


@exhaustive
def test_a_lost_deployment_in_another_region_keeps_its_hold_until_it_is_gone(cloud, stack):
    stack.up()
    moved = SageMakerApi(boto3.Session(), "eu-west-1")
    order = rollout.EndpointOrder(stack.successor().identity, stack.settings, RATE, stack.month_id)

    def left(now):
        return order.budget(moved).close_missing(None, now).left_usd(20)

    assert left(time.time() + HOUR) == cents(6)
    del cloud.sagemaker.endpoints[stack.name]
    assert left(time.time()) == cents(6)  # It might be about to appear.
    assert left(time.time() + HOUR) == cents(20 - RATE)


@exhaustive
def test_a_closed_region_is_named_and_another_can_keep_the_record(cloud, stack):
    far = SageMakerApi(boto3.Session(), "eu-west-1")
    cloud.closed_regions.add(REGION)
    with pytest.raises(GuardError, match=r"us-east-1.*set `monthRegion`"):
        ParameterStore(far).require_access()
    cloud.closed_regions.clear()

    stack.up(monthRegion="eu-west-1")
    stack.server.delete(policy.REQUEST, 60)

    assert stack.month().entries == []
    assert [one.kind for one in stack.month(home="eu-west-1").entries].count("end") == 1


@exhaustive
def test_the_setting_can_come_and_go_while_the_endpoint_serves(cloud, stack):
    cloud.calls.clear()
    stack.up(monthlyBudgetUsd=None)
    assert not [call for call in cloud.calls if call.action.startswith("ssm:")]
    age(stack.live, HOUR)

    stack.admit(monthlyBudgetUsd=20)
    assert (stack.month().spent_usd, stack.month().left_usd(20)) == (cents(RATE), cents(6))

    stack.admit(monthlyBudgetUsd=None)
    assert (stack.ledger.allowance, stack.month().left_usd(20)) == (None, cents(20 - RATE))


@pytest.mark.parametrize("action", ["GetParametersByPath", "PutParameter", "DeleteParameter"])
def test_the_probe_notices_each_missing_permission_and_stores_nothing(cloud, action, monkeypatch):
    store, before = (
        ParameterStore(SageMakerApi(boto3.Session(), "ap-south-1"), "ap-south-1"),
        dict(cloud.parameters.stored),
    )
    store.require_access()
    assert cloud.parameters.stored == before

    monkeypatch.setattr(cloud, "denied", {f"ssm:{action}"})
    with pytest.raises(GuardError, match=f"ssm:{action}.*statement MonthlyBudget"):
        store.require_access()


@exhaustive
def test_many_writers_at_once_lose_nothing_to_throttling_or_paging(cloud):
    store, name = ParameterStore(SageMakerApi(boto3.Session())), new_id()
    texts = [f"work:job-{number}:v1:t1" for number in range(12)]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda text: store.add(name, text), [*texts, texts[0]]))
    store.remove(name, texts.pop())

    assert sorted(store.texts(name)) == sorted(texts)
