"""The failure paths around a create or an update. No Triton runs: a client stands for it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.iam import Failure
from tests.rig.aws.provider_sagemaker import ROLE_IS_LATE
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError, InferenceError
from tritonup.guard import endpoint_tags
from tritonup.guard.errors import ForeignError, GuardError
from tritonup.guard.ledger import Meter
from tritonup.sagemaker import rollout
from tritonup.sagemaker.client import Rehearsal
from tritonup.settings import parse_settings

pytestmark = pytest.mark.integration


class Refusing(Rehearsal):
    def _invoke(self, request):
        raise InferenceError("The server answered: out of memory, with hf_very-secret")


def client(deployer, kind=Rehearsal):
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
