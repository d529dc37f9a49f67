"""The stand-in API refuses and hides what the service does."""

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

PUBLIC_KEY = (
    Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
).decode()
KEY = {"name": "key", "public_key": PUBLIC_KEY}


def call(api, method, path, body=None, token=None):
    headers = {"Authorization": f"Bearer {token or api.token}"}
    url = path if path.startswith(api.url) else f"{api.url}/v2/{path}"
    return requests.request(method, url, json=body, headers=headers, timeout=60)


@pytest.fixture
def api(digitalocean):
    return digitalocean


@pytest.fixture
def order(api):
    key = call(api, "POST", "account/keys", KEY).json()["ssh_key"]["fingerprint"]
    gpu = {"size": "gpu-4000adax1-20gb", "image": "gpu-h100x1-base"}
    return {"name": "one", "region": "tor1", "ssh_keys": [key], **gpu}


def test_gpu_droplets_are_listed_only_when_asked_for(api):
    api.add_droplet("gpu", tags=["ours"])
    api.add_droplet("cpu", size="s-1vcpu-1gb", tags=["ours"])

    def names(query):
        return [one["name"] for one in call(api, "GET", f"droplets{query}").json()["droplets"]]

    assert names("") == names("?tag_name=ours") == ["cpu"]
    assert names("?type=gpus") == ["gpu"]
    assert call(api, "GET", "droplets?type=gpus&tag_name=ours").status_code == 422


def test_gpu_sizes_are_not_on_the_first_page(api):
    first = call(api, "GET", "sizes").json()
    second = call(api, "GET", first["links"]["pages"]["next"]).json()
    assert {"gpu_info" in size for size in first["sizes"]} == {False}
    assert any("gpu_info" in size for size in second["sizes"])
    assert len(first["sizes"]) + len(second["sizes"]) == first["meta"]["total"]
    assert "next" not in second["links"]["pages"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": "fra1"}, "Size is not available in this region"),
        ({"ssh_keys": []}, "does not use root passwords"),
        ({"name": "under_score"}, "valid hostname"),
        ({"tags": ["budget:1.5"]}, "tags may only"),
        ({"user_data": "x" * 65537}, "too large"),
        ({"userdata": "x"}, "does not know userdata"),
    ],
)
def test_a_bad_order_is_refused_and_rents_nothing(api, order, change, message):
    answer = call(api, "POST", "droplets", order | change)
    assert (answer.status_code, answer.json()["id"]) == (422, "unprocessable_entity")
    assert message in answer.json()["message"]
    assert not api.droplets


def test_the_gpu_limit_counts_the_droplets_that_exist(api, order):
    api.gpu_limit = 1
    assert call(api, "POST", "droplets", order).json()["droplet"]["status"] == "new"
    assert "will exceed your GPU limit" in call(api, "POST", "droplets", order).text


def test_a_key_cannot_be_uploaded_twice(api, order):
    assert "already in use" in call(api, "POST", "account/keys", KEY).text


def test_a_token_can_do_only_what_its_scopes_allow(api, order):
    path = f"droplets/{api.add_droplet()['id']}"
    assert call(api, "GET", path, token="dop_v1_wrong").status_code == 401
    assert call(api, "POST", "droplets", order, api.guard_token).status_code == 403
    assert call(api, "DELETE", path, token=api.new_token("droplet:delete")).status_code == 403
    assert call(api, "DELETE", path, token=api.guard_token).status_code == 204


def test_a_deleted_droplet_stays_listed_for_a_while(api):
    api.delete_delay = 600
    path = f"droplets/{api.add_droplet()['id']}"
    assert call(api, "DELETE", path).status_code == 204
    assert call(api, "GET", path).status_code == 200


def test_a_create_that_answers_500_may_have_rented(api, order):
    api.fail(500, method="POST", after=True)
    assert [call(api, "POST", "droplets", order).status_code for _ in range(2)] == [500, 202]
    assert len(api.droplets) == 2


def test_keys_can_be_listed_ten_times_a_minute(api):
    answers = [call(api, "GET", "account/keys") for _ in range(11)]
    assert [answer.status_code for answer in answers] == [200] * 10 + [429]
    assert int(answers[-1].headers["retry-after"]) > 0
