"""The adapter, over signed calls to the stand-in AWS."""

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import cloud, needs_instances  # noqa: F401
from tests.rig.aws.iam import REGION
from tests.support.environment import CHECKOUT
from tests.tritonup.backends.engine.support import write_model
from tests.tritonup.openai import clients
from tests.tritonup.openai.support import Api, refusal
from tritonup.openai.adapter import Adapter
from tritonup.progress import silent

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, needs_instances]


@pytest.fixture
def deploy(cloud):  # noqa: F811
    made = []

    def adapter_for(repository, **settings):
        made.append(deployer := Deployer(cloud, repository, **settings))
        deployer.up()
        outputs = {"endpointName": deployer.name, "region": REGION}
        return Adapter(outputs | {"signatures": deployer.serving.signatures}, repository)

    yield adapter_for
    for deployer in made:
        deployer.endpoint.delete(silent)


def test_the_openai_client_chats_with_an_endpoint(deploy):
    image = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:25.09-vllm-python-py3"
    with deploy(CHECKOUT / "model_repository", models="smollm", image=image) as adapter:
        assert clients.run("with_openai.py", adapter.base_url, key=adapter.api_key) == "Done.\n"
        api = Api(adapter.base_url.removesuffix("/v1"), adapter.api_key)
        assert refusal(api.try_chat("llama-3.2")) == (404, "model", "model_not_found")


def test_an_endpoint_embeds(deploy, tmp_path):
    folder = write_model(tmp_path, "embed", "embedding", "sentence-transformers/all-MiniLM-L6-v2")
    needs = CHECKOUT / "model_repository/sentiment/requirements.txt"
    (folder / "requirements.txt").write_text(needs.read_text())
    with deploy(tmp_path) as adapter:
        api = Api(adapter.base_url.removesuffix("/v1"), adapter.api_key)
        answer = api.ok("/v1/embeddings", model="embed", input=["A cat.", "A kitten."])
    cat, kitten = (item["embedding"] for item in answer["data"])
    assert 0.6 < sum(a * b for a, b in zip(cat, kitten, strict=True)) < 0.95
    assert answer["usage"]["prompt_tokens"] == 10
