from pathlib import Path

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import cloud, needs_instances  # noqa: F401
from tests.rig.aws.iam import REGION
from tests.support.triton import write_scale_model
from tritonup.bench.inputs import choose_workload
from tritonup.bench.sweep import measure_level
from tritonup.client import connect
from tritonup.progress import silent

pytestmark = [pytest.mark.integration, needs_instances]


@pytest.mark.exhaustive
def test_an_endpoint_is_measured_through_the_sdk(cloud, tmp_path):  # noqa: F811
    write_scale_model(tmp_path)
    deployer = Deployer(cloud, tmp_path)
    deployer.up()
    signatures = deployer.serving.signatures
    outputs = {"endpointName": deployer.name, "region": REGION, "signatures": signatures}
    with connect(outputs) as client:
        workload = choose_workload(client, "scale", folder=Path(), value="3")
    level = measure_level(outputs, workload, 3, 0.2)
    deployer.endpoint.delete(silent)
    assert level.load.requests >= 3
    assert (level.load.errors, level.mean_batch_size) == (0, None)
