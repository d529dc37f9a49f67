"""The failure paths around a create or an update. No Triton runs: a client stands for it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from infra.sagemaker import providers
from tests.rig.aws.bill import set_bill
from tests.rig.aws.deployer import Deployer
from tests.rig.aws.iam import ACCOUNT, Failure
from tests.rig.aws.provider_sagemaker import LONGEST_PAUSE_SECONDS, ROLE_IS_LATE
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError, InferenceError
from tritonup.guard import clock
from tritonup.guard.errors import ForeignError, GuardError
from tritonup.guard.ledger import Meter
from tritonup.guard.plan import expires_at
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import gpu_proof, rollout
from tritonup.targets.sagemaker.client import ValidatingClient
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.guard.endpoints import budget_name

pytestmark = pytest.mark.integration
NO_GPU = ["no CUDA-capable device is detected", "CUDA memory pool disabled"]


class Refusing(ValidatingClient):
    def _invoke(self, request):
        raise InferenceError("The server answered: out of memory, with hf_very-secret")


def client(deployer, kind=ValidatingClient):
    return kind("", region="us-east-1", signatures=deployer.serving.signatures)


@pytest.fixture
def deployer(cloud, tmp_path):
    cloud.sagemaker.boots = False
    cloud.sagemaker.quotas["ml.g4dn.xlarge"] = 100
    made = Deployer(cloud, write_scale_model(tmp_path).parent)
    made.configure()
    return made


@pytest.fixture
def serving(deployer):
    deployer.up(client(deployer))
    return deployer


def spend(deployer, usd):
    meter = endpoint_tags.decode(deployer.live.tags).meter
    deployer.live.tags |= endpoint_tags.encode_meter(Meter(usd, meter.hourly_usd, meter.since))


def test_a_create_that_logs_nothing_shows_the_reason_and_is_deleted(cloud, deployer):
    cloud.sagemaker.fail_next = "Unable to provision requested ML compute capacity."

    with pytest.raises(DeployError) as error:
        deployer.up()

    assert "FailureReason: Unable to provision" in str(error.value)
    assert "logged nothing" in str(error.value)
    assert deployer.live is None


def test_the_watch_follows_a_create_that_the_provider_repeats_for_a_late_role(cloud, deployer):
    cloud.sagemaker.fail_next = ROLE_IS_LATE
    deployer.admit()
    deployer.begin()
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(deployer.watch)
        wait_for(lambda: watching.done() or any("is Failed" in line for line in deployer.said))
        deployer.endpoint.delete(print)
        deployer.begin()

        assert watching.result() is True
    assert (deployer.live.status, deployer.live.tags[rollout.PROGRESS]) == ("InService", "created")


def test_a_late_role_that_nobody_retries_is_a_failed_create(cloud, deployer):
    cloud.sagemaker.fail_next = ROLE_IS_LATE
    deployer.admit()
    deployer.begin()

    with pytest.raises(DeployError, match=r"(?s)role exists.*was deleted"):
        deployer.watch(start_seconds=0.1)

    assert deployer.live is None


def test_the_watch_outlasts_an_outage_of_the_api(cloud, deployer, monkeypatch):
    def unavailable(call, arguments):
        raise Failure("ServiceUnavailable", "Try again later.", 503)

    deployer.admit()
    with ThreadPoolExecutor() as pool:
        with cloud.sagemaker.held(), monkeypatch.context() as patch:
            deployer.begin()
            watching = pool.submit(deployer.watch)
            wait_for(lambda: any("is Creating" in line for line in deployer.said))
            patch.setattr(cloud.sagemaker, "DescribeEndpoint", unavailable)
            wait_for(lambda: watching.done() or "Trying again" in deployer.said[-1])

        assert watching.result() is True


def test_an_interrupted_create_is_waited_out_and_replaced_and_its_cost_still_counts(
    cloud, deployer
):
    deployer.admit()
    with ThreadPoolExecutor() as pool:
        with cloud.sagemaker.held():
            deployer.begin()
            spend(deployer, 3)
            admitting = pool.submit(deployer.admit)
            wait_for(lambda: any("is Creating" in line for line in deployer.said))
        admitting.result()

    assert deployer.live is None
    assert endpoint_tags.decode(deployer.admission.tags).meter.accrued_usd >= 3


def test_an_endpoint_that_the_state_may_have_is_spared_once(deployer):
    deployer.admit()
    deployer.begin()
    deployer.watch()  # And then the run ended, before the proof.

    deployer.admit()
    assert deployer.live.status == "InService"
    deployer.admit()  # No proof came, so the provider had found the name taken.
    assert deployer.live is None


def test_a_recorded_endpoint_that_failed_later_is_deleted(serving):
    serving.live.become("Failed")
    assert rollout.proved_config(serving.endpoint.observe()) == ""

    with pytest.raises(DeployError, match="had become Failed"):
        serving.admit()

    assert serving.live is None


def test_another_deployments_endpoint_of_that_name_is_never_touched(serving):
    serving.live.tags[endpoint_tags.DEPLOYMENT] = "f" * 16
    del serving.live.tags[rollout.PROGRESS]

    for step in (serving.admit, lambda: serving.endpoint.delete(print)):
        with pytest.raises(ForeignError):
            step()

    assert serving.live.status == "InService"


def test_credentials_of_another_account_cannot_pass_for_a_deletion(serving):
    elsewhere = replace(serving.endpoint, account=replace(serving.endpoint.account, id="9" * 12))

    with pytest.raises(DeployError, match="is in the AWS account 999999999999"):
        elsewhere.delete(print)


def test_a_new_endpoint_that_does_not_answer_is_deleted_and_shows_no_secret(deployer):
    deployer.settings = parse_settings(deployer.values | {"env": {"HF_TOKEN": "hf_very-secret"}})
    deployer.admit()
    deployer.begin()

    with pytest.raises(DeployError, match=r"(?s)out of memory, with \[hidden\].*was deleted"):
        deployer.confirm(client(deployer, Refusing))

    assert deployer.live is None


def test_an_update_that_does_not_answer_is_undone(serving):
    working = serving.config

    with pytest.raises(DeployError, match=r"(?s)out of memory.*previous release serves again"):
        serving.up(client(serving, Refusing))

    assert rollout.proved_config(serving.endpoint.observe()) == working


def test_a_proved_endpoint_is_left_alone_when_a_later_proof_fails(serving):
    with pytest.raises(DeployError, match="left as it is"):
        serving.confirm(client(serving, Refusing))

    assert serving.live.status == "InService"


def test_the_proof_alone_notices_a_rollback(cloud, serving):
    cloud.sagemaker.fail_next = "The container did not pass the ping health check."
    serving.configure()
    serving.admit()
    serving.begin()

    with pytest.raises(DeployError, match=r"(?s)rolled it back.*did not pass the ping"):
        serving.confirm(client(serving))


def test_the_watch_gives_up_on_an_update_that_never_begins(serving):
    serving.configure()
    serving.admit()

    assert serving.watch(start_seconds=0.5) is False


def test_removing_autoscaling_gives_up_the_instances_that_it_had_added(serving):
    serving.live.fleet.count = 3

    serving.admit(maxReplicas=4)
    assert serving.live.fleet.count == 3
    serving.admit(maxReplicas=None)

    assert (serving.live.status, serving.live.fleet.count) == ("InService", 1)


def test_an_update_needs_an_hour_of_budget_and_a_change_of_limits_does_not(serving):
    spend(serving, 13.4)

    serving.admit(idleTimeout="2h")
    assert endpoint_tags.decode(serving.live.tags).limits.idle_timeout == 7200
    with pytest.raises(GuardError, match="An hour at the most replicas costs"):
        serving.admit(maxReplicas=2)
    serving.configure(maxReplicas=None)
    with pytest.raises(GuardError, match="An hour at the most replicas costs"):
        serving.admit()


def test_a_create_is_metered_as_one_fleet(cloud, deployer):
    deployer.admit()
    with cloud.sagemaker.held():
        deployer.begin()
        described = cloud.client("sagemaker").describe_endpoint(EndpointName=deployer.name)

        assert "PendingDeploymentSummary" in described
        assert deployer.endpoint.observe().instances == {"ml.g4dn.xlarge": 1}


def test_a_failed_create_stays_until_the_provider_has_looked_again(cloud, deployer, monkeypatch):
    cloud.sagemaker.fail_next = "Unable to provision requested ML compute capacity."
    deployer.admit()
    deployer.begin()
    pauses = []
    stopped = SimpleNamespace(sleep=lambda seconds: pauses.append((seconds, deployer.live.status)))
    monkeypatch.setattr(rollout, "time", stopped)

    with pytest.raises(DeployError, match="was deleted"):
        rollout.watch(deployer.endpoint, deployer.config, None, print)

    assert sum(seconds for seconds, status in pauses if status == "Failed") > LONGEST_PAUSE_SECONDS


def start(deployer, *log, **settings):
    """Up to the proof, with an instance that has logged these lines."""
    deployer.configure(**settings)
    deployer.admit()
    deployer.begin()
    deployer.watch()
    deployer.live.fleet.log(log)
    deployer.said.clear()


def test_an_update_that_falls_back_to_the_cpu_is_undone(serving):
    working = serving.config
    start(serving, *NO_GPU, *["a later line"] * 2500)

    with pytest.raises(DeployError, match=r"(?s)no GPU.*no CUDA-capable.*release serves again"):
        serving.confirm(client(serving))

    assert rollout.proved_config(serving.endpoint.observe()) == working


@pytest.mark.parametrize(
    ("denied", "cause"), [("logs:GetLogEvents", "not authorized"), ("", "does not show it")]
)
def test_a_log_that_does_not_tell_of_the_gpu_is_a_warning(
    cloud, deployer, monkeypatch, denied, cause
):
    start(deployer, "NVIDIA Release 25.04")
    monkeypatch.setattr(cloud, "denied", {denied})

    deployer.confirm(client(deployer))

    assert deployer.said[0].startswith("Warning: tritonup could not confirm")
    assert cause in deployer.said[0]


def test_the_proof_waits_for_a_log_that_lags(deployer, monkeypatch):
    start(deployer, "compatibility mode is UNAVAILABLE")
    arrive = SimpleNamespace(
        monotonic=time.monotonic,
        sleep=lambda _: deployer.live.fleet.log(["CUDA memory pool is created on device 0"]),
    )
    monkeypatch.setattr(gpu_proof, "time", arrive)

    live, said = deployer.endpoint.observe(), []
    gpu_proof.prove_gpu(deployer.endpoint, live, said.append, seconds=600)

    assert said == [gpu_proof.FOUND]


def test_an_instance_without_a_gpu_need_not_find_one(cloud, deployer):
    cloud.sagemaker.quotas["ml.m5.xlarge"] = 1
    start(deployer, *NO_GPU, instanceType="ml.m5.xlarge")

    deployer.confirm(client(deployer))

    assert deployer.said and not any("GPU" in line for line in deployer.said)


def test_a_dearer_type_brings_the_teardown_forward_at_once(serving):
    before = endpoint_tags.decode(serving.live.tags)

    serving.up(client(serving), instanceType="ml.g4dn.2xlarge")

    after = endpoint_tags.decode(serving.live.tags)
    assert (before.meter.hourly_usd, after.meter.hourly_usd) == (0.736, 0.94)
    assert expires_at(after) < expires_at(before)


def test_a_refused_lower_budget_names_the_one_in_force(serving):
    spend(serving, 5)

    with pytest.raises(GuardError, match=r"Still in force: its budget of \$14\.00"):
        serving.admit(budgetUsd=4)


@pytest.mark.parametrize("hours", [24, -9])
def test_a_ledger_starts_by_awss_clock(deployer, monkeypatch, hours):
    wrong = SimpleNamespace(time=lambda: time.time() + hours * 3600)
    monkeypatch.setattr(clock, "time", wrong)
    monkeypatch.setattr(rollout, "time", wrong)
    earliest = time.time()

    deployer.admit()

    started = endpoint_tags.decode(deployer.admission.tags).started
    assert earliest - 3600 < started < earliest + 3600


@pytest.fixture
def budgeted(cloud, deployer):
    budget = {
        "BudgetName": budget_name(deployer.identity.deployment_id),
        "BudgetLimit": {"Amount": "100", "Unit": "USD"},
        "BudgetType": "COST",
        "TimeUnit": "MONTHLY",
    }
    cloud.client("budgets").create_budget(AccountId=ACCOUNT, Budget=budget)
    deployer.said.clear()
    return deployer


def test_a_month_that_has_reached_its_limit_admits_no_endpoint(budgeted, monkeypatch):
    set_bill(monkeypatch, 900)

    with pytest.raises(GuardError, match=r"month is \$900\.00, and `monthlyLimitUsd` is \$100"):
        budgeted.admit(monthlyLimitUsd=100)

    budgeted.admit(monthlyLimitUsd=901)
    assert budgeted.said == []


@pytest.mark.parametrize(
    ("denied", "cause"), [("budgets:ViewBudget", "not authorized"), ("", "shows no spend so far")]
)
def test_a_bill_that_cannot_be_had_is_a_warning(cloud, budgeted, monkeypatch, denied, cause):
    monkeypatch.setattr(cloud, "denied", {denied})

    budgeted.admit(monthlyLimitUsd=100)

    (said,) = budgeted.said
    assert said.startswith("Warning: `monthlyLimitUsd` could not be checked") and cause in said


@pytest.mark.parametrize(
    "step",
    [
        providers.ArchivesProvider().read,
        providers.LeaseProvider().read,
        providers.LeaseProvider().delete,
        providers.WatchProvider().delete,
        providers.ProofProvider().delete,
    ],
    ids=lambda step: f"{type(step.__self__).__name__}.{step.__name__}",
)
def test_the_dynamic_providers_refuse_another_accounts_credentials(cloud, step, monkeypatch):
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)  # The provider sets it.
    props = {"account": {"id": "9" * 12, "region": "us-east-1"}, "keys": [], "config": "config"}
    names = {"bucket": "name", "endpoint": "name", "deploymentId": "f" * 16}

    with pytest.raises(DeployError, match="is in the AWS account 999999999999"):
        step("name", props | names)
