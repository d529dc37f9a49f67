"""A stack that a release deployed takes on `monthlyBudgetUsd` while its endpoint serves."""

import pytest

from tests.compat.old_stack import OldStack, write_old_project
from tests.compat.releases import RELEASES, code_of
from tests.rig.aws.fixtures import beyond_the_documented_policy, needs_instances, sagemaker_project
from tests.rig.aws.ledger import endpoint, ledger, spend

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, needs_instances]
STACK = "sagemaker"


@pytest.mark.parametrize("release", RELEASES)
def test_the_month_counts_what_the_releases_endpoint_had_spent(cloud, release, tmp_path):
    code = code_of(release)
    project = sagemaker_project(cloud, write_old_project(code, tmp_path), models=["scale"])
    stack = OldStack(project, STACK, dict, cloud.leftovers)
    stack.deploy(code)
    fleet, started = endpoint(cloud).fleet, ledger(cloud).started
    spend(cloud, 5)
    project.configure(STACK, monthlyBudgetUsd=10)

    stack.upgrade()

    assert (endpoint(cloud).fleet, ledger(cloud).started) == (fleet, started)
    assert cloud.functions.tick() == [{"state": "within limits", "reason": None}]
    spend(cloud, 9.9)
    assert cloud.functions.tick() == [{"state": "gone", "reason": "month"}]
    month = stack.ask("cost")["month"]
    assert (month["spentUsd"], month["reservedUsd"]) == (pytest.approx(9.9, abs=0.1), 0)
    project.destroy(STACK)
    assert cloud.leftovers() == beyond_the_documented_policy(cloud) == []
