"""A file through the stand-in SageMaker, whose endpoint runs the real Triton."""

import shutil

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import cloud, needs_instances  # noqa: F401
from tests.support.triton import write_scale_model
from tests.tritonup.bulk.support import MODELS, records
from tritonup.bulk import BulkError, Options, infer_file
from tritonup.progress import silent

pytestmark = [pytest.mark.integration, needs_instances]


@pytest.mark.exhaustive
def test_rows_keep_within_the_payload_limit_and_outlast_a_429(cloud, tmp_path):  # noqa: F811
    shutil.copytree(MODELS / "shout", tmp_path / "models/shout")
    write_scale_model(tmp_path / "models")  # With two models, a call can be told to come back.
    rows = [
        *(f"row {n}" for n in range(40)),
        *["b" * 2_500_000] * 3,
        "c" * 7_000_000,
        "poison",
        "z",
    ]
    source, target = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text("\n".join(rows))
    deployer = Deployer(cloud, tmp_path / "models")
    cloud.sagemaker.load_seconds = 0.05
    deployer.configure()
    deployer.admit()
    deployer.begin()
    try:
        deployer.watch()
        with deployer.client() as client:
            infer_file(client, "shout", source, target)
    finally:
        deployer.endpoint.delete(silent)

    *good, huge, poison, last = records(target)
    assert [one["output"]["loud"] for one in good] == [[row.upper()[:100]] for row in rows[:43]]
    assert "SageMaker takes at most 6,291,456" in huge["error"]
    assert "poisoned" in poison["error"]
    assert last["output"]["loud"] == ["Z"]

    with deployer.client() as client, pytest.raises(BulkError, match="is not there"):
        infer_file(client, "shout", source, tmp_path / "later.jsonl", Options(patience=0))
    assert records(tmp_path / "later.jsonl") == []
