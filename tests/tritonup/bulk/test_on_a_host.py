"""Rows that kill a model's process, through nginx, on a host that then restarts Triton."""

import shutil

import pytest

from tests.provisioning.served_host import ServedHost
from tests.tritonup.bulk.support import MODELS
from tritonup.bulk import infer_rows

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]


@pytest.fixture(scope="module")
def site(rig, tmp_path_factory):
    return ServedHost(rig.host(flavour="preinstalled"), tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize(("instances", "killer"), [(1, 200), (3, 200), (1, 0)])
def test_the_row_that_kills_the_model_gets_the_error_and_no_other_does(site, instances, killer):
    folder = shutil.copytree(MODELS / "shout", site.models / "shout", dirs_exist_ok=True)
    with (folder / "config.pbtxt").open("a") as config:
        config.write(f"instance_group {{ count: {instances} kind: KIND_CPU }}\n")
    site.deploy()
    rows = [f"row {number}" for number in range(400)]
    rows[killer] = "die"
    with site.client() as client:
        results = list(infer_rows(client, "shout", rows))
    assert "went down twice when sent only this row" in results.pop(killer).error
    assert [one.error or one.output["loud"] for one in results] == [
        [row.upper()] for row in rows if row != "die"
    ]
