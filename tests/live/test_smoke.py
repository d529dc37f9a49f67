"""Deploy, infer and destroy on real accounts: `pytest -m live`. See docs/developing/tests.md."""

import json
from contextlib import nullcontext

import pytest

from tests.live.cleanup import clean_up, interruptible
from tests.live.gpu_checks import GpuChecks
from tests.live.scratch import CommandError, Scratch, say
from tests.live.targets import TARGETS
from tritonup.targets.sagemaker.gpu_proof import FOUND
from tritonup.targets.sagemaker.gpus import has_gpu

# Each command has a deadline of its own. Pytest's could fall in the middle of the clean-up.
pytestmark = [pytest.mark.live, pytest.mark.timeout(0)]

MODEL = "linear_regression_model"
UP_MINUTES = 45


@pytest.mark.usefixtures("real_accounts")
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_deployment_answers_and_leaves_nothing(target, purse, capfd, tmp_path):
    secrets, settings = target.secrets(), target.settings()
    if target.rents and not purse.left_usd:
        pytest.fail("The budget is spent, or an earlier server may still bill.", pytrace=False)
    with capfd.disabled():
        checks = GpuChecks(target, settings, MODEL, tmp_path)
    failure = None
    loan = purse.lend() if target.rents else nullcontext({})
    with capfd.disabled(), interruptible() as hold, loan as limits:
        scratch = Scratch(target.shipped_stack, settings | checks.settings | limits)
        say(f"\nIf this run is killed, clean up with:\n{scratch.way_to_clean_up}")
        try:
            deploy_and_infer(target, scratch, secrets, checks)
            checks.run(scratch)
        except (Exception, KeyboardInterrupt) as error:
            failure = error
        finally:
            hold()
            problem = clean_up(target, scratch)
        try:
            failed_checks = checks.report(scratch.stack)
        finally:
            if problem:  # Last on the screen, since it may cost money.
                say(problem)
        if problem and not isinstance(failure, KeyboardInterrupt):
            pytest.fail(problem, pytrace=False)
    if isinstance(failure, CommandError):
        pytest.fail(f"{failure} Its output is above. Nothing is left.", pytrace=False)
    if failure:
        raise failure
    if failed_checks:
        pytest.fail(f"{failed_checks} Nothing is left.", pytrace=False)


def deploy_and_infer(target, scratch, secrets, checks):
    __tracebackhide__ = True  # `--showlocals` would print the secrets.
    for key, value in secrets.items():
        scratch.run("pulumi", "config", "set", "--secret", key, input=value)
    scratch.run("tritonup", "doctor")
    said = checks.up(scratch, UP_MINUTES)
    if has_gpu(scratch.settings.get("instanceType", "")):
        assert FOUND in said, "`pulumi up` could not confirm that Triton uses the GPU."

    answer = json.loads(scratch.run("tritonup", "infer", MODEL, "3", "--json", quiet=True))
    say(f"{MODEL} answered {answer}")
    assert answer["output"] == [[pytest.approx(7, abs=0.1)]]
    if target.rents:
        cost = json.loads(scratch.run("tritonup", "cost", "--json", quiet=True))
        assert cost["state"] == "billing"
        assert cost["budgetUsd"] == float(scratch.settings["budgetUsd"]) < 1

    scratch.read_state()
    held = target.holdings(scratch)
    say(f"On {target.name}: {', '.join(held)}")
    assert held, "A search that finds nothing now could not show later that nothing is left."
