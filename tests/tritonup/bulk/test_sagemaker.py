"""A file through the stand-in SageMaker, whose endpoint runs the real Triton."""

import json
import shutil

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import cloud, needs_instances  # noqa: F401
from tests.rig.aws.iam import REGION
from tests.support.environment import CHECKOUT
from tests.support.triton import write_scale_model
from tests.tritonup.bulk.support import MODELS, records
from tritonup.bulk import BulkError, Options, infer_file, infer_rows
from tritonup.openai.adapter import Adapter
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


@pytest.mark.exhaustive
def test_a_row_is_not_blamed_for_another_in_tritons_batch(cloud, tmp_path):  # noqa: F811
    shutil.copytree(MODELS / "shout", tmp_path / "models/shout")
    write_scale_model(tmp_path / "models")  # With two models, Triton makes each error a 400.
    # A long wait, so that requests which are sent together surely share a batch.
    config = tmp_path / "models/shout/config.pbtxt"
    config.write_text(config.read_text().replace("10000", "200000"))
    rows = [f"row {n}" if n % 5 else "poison" for n in range(1, 41)]
    deployer = Deployer(cloud, tmp_path / "models")
    try:
        deployer.up()
        with deployer.client() as client:
            options = Options(batch_size=1, concurrency=8)
            results = list(infer_rows(client, "shout", rows, options))
    finally:
        deployer.endpoint.delete(silent)

    assert [bool(one.error) for one in results] == [row == "poison" for row in rows]


@pytest.mark.exhaustive
def test_a_batch_file_goes_through_the_adapter(cloud, tmp_path):  # noqa: F811
    body = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 3,
    }
    source, repository = tmp_path / "batch.jsonl", CHECKOUT / "model_repository"
    source.write_text(json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body}))
    image = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:25.09-vllm-python-py3"
    deployer = Deployer(cloud, repository, models="smollm", image=image)
    try:
        deployer.up()
        outputs = {"endpointName": deployer.name, "region": REGION}
        outputs["signatures"] = deployer.serving.signatures
        options = Options(adapter=lambda: Adapter(outputs, repository))
        with deployer.client() as client:
            done = infer_file(client, "smollm", source, tmp_path / "out.jsonl", options)
    finally:
        deployer.endpoint.delete(silent)
    (answer,) = records(tmp_path / "out.jsonl")
    assert (done.failed, answer["response"]["body"]["usage"]["completion_tokens"]) == (0, 3)
