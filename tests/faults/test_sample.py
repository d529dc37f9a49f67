"""A seeded sample of the fault matrix. `tests/faults/run` runs all of it."""

import os

import pytest

from tests.faults import cell as one_cell
from tests.faults import matrix

pytestmark = pytest.mark.integration

SEED = int(os.environ.get("TRITONUP_FAULT_SEED", 1))
SAMPLE = matrix.sample(SEED, reap=1, first=1, update=3)
UPDATES = [one for one in SAMPLE if one.scenario == "update"]
FIRST_DEPLOYMENTS = [
    pytest.param(one, marks=() if one.scenario == "reap" else pytest.mark.exhaustive)
    for one in SAMPLE
    if one.scenario != "update"
]


@pytest.mark.parametrize("cell", FIRST_DEPLOYMENTS, ids=str)
def test_a_fault_in_a_first_deployment_is_recovered_from_and_leaks_nothing(rig, cell):
    one_cell.run_new(rig, cell)


@pytest.fixture(scope="module")
def deployment(rig):
    shared = one_cell.serving(rig)
    yield shared
    one_cell.remove(shared, "destroy")


@pytest.mark.exhaustive
@pytest.mark.parametrize("cell", UPDATES, ids=str)
def test_a_fault_in_an_update_leaves_a_release_serving_and_is_recovered_from(deployment, cell):
    try:
        one_cell.run(deployment, cell)
    finally:
        print(deployment.project.log)
