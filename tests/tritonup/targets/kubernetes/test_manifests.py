import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.triton import write_scale_model
from tritonup.errors import SettingsError
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.settings.parse import own_values
from tritonup.targets.kubernetes import manifests, packing
from tritonup.targets.kubernetes.site import default_name
from tritonup.targets.kubernetes.storage import Storage

LEAST = {"target": "kubernetes", "bucket": "models", "serviceAccount": "reader"}
SOURCES = manifests.Sources("name", "id", "https://s3/key", "region", "digest", "scripts", "env")


@pytest.fixture
def release(tmp_path):
    write_scale_model(tmp_path, config="instance_group { kind: KIND_GPU }")
    return build_release(tmp_path)


def settings(**given):
    return parse_settings(LEAST | given)


def pod(release, **given):
    return manifests.pod_template(settings(**given), release, SOURCES)["spec"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"bucket": None}, "`bucket` is required"),
        ({"bucket": "s3://models/folder"}, "a bucket's name alone"),
        ({"serviceAccount": None}, "never get your own AWS credentials"),
        ({"storageKeyId": "KEY"}, "go together"),
        ({"storageUrl": "minio:9000"}, "such as https://"),
        ({"storageUrl": "https://me:hunter22@minio"}, "without a login"),
        ({"storageUrl": "http://my_minio:9000"}, "such as https://"),
        ({"region": "US_EAST_1"}, "such as us-east-1"),
        ({"scaleTarget": "0.7"}, "in percent"),
        ({"memory": "16"}, "a size with a unit"),
        ({"memory": "16GB"}, "such as 512Mi"),
        ({"sharedMemory": "512m"}, "a size with a unit"),
        ({"cpu": "0"}, "a number of cores"),
        ({"name": "My_Models"}, "small letters"),
        ({"replicas": "3", "maxReplicas": "2"}, "at least `replicas`"),
        ({"gpus": "0.5"}, "`gpus`"),
        ({"scaleMetric": "queue"}, "needs a `scaleTarget`"),
        ({"nodeSelector": "gpu"}, "such as pool=gpu"),
        ({"tolerations": "a=b:Never"}, "a taint"),
        ({"budgetUsd": "14"}, "not to kubernetes"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(given, said):
    with pytest.raises(SettingsError, match=re.escape(said)) as refusal:
        settings(**given)
    assert "hunter22" not in str(refusal.value)


def test_the_keys_of_pulumis_own_provider_are_left_to_it():
    assert own_values({"kubernetes:context": "a", "kubernetes:namespace": "b"}, "mine") == {}


@pytest.mark.parametrize(
    "labels", ["pool=gpu, a.b/c=true, role=", '{"pool": "gpu", "a.b/c": true, "role": null}']
)
def test_labels_and_taints_are_read_as_kubectl_shows_them(release, labels):
    spec = pod(release, nodeSelector=labels, tolerations="team=ml:NoExecute,spot")
    assert spec["nodeSelector"] == {"pool": "gpu", "a.b/c": "true", "role": ""}
    assert spec["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "team", "operator": "Equal", "value": "ml", "effect": "NoExecute"},
        {"key": "spot", "operator": "Exists"},
    ]


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_container_sees_only_the_gpus_that_it_was_given(release, gpus):
    spec = pod(release, gpus=gpus)
    for container in spec["initContainers"] + spec["containers"]:
        limit = container["resources"].get("limits", {}).get("nvidia.com/gpu")
        blind = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container.get("env", ())
        given = gpus and container["name"] == "triton"
        assert (limit, blind) == (("2", False) if given else (None, True))


def test_without_a_gpu_the_archive_moves_the_instances_to_the_cpu(release):
    def config(gpu):
        files = {file.path: file for file in packing.pack(release, gpu=gpu).files}
        return files["models/scale/config.pbtxt"].source

    assert (b"KIND_GPU" in config(True), b"KIND_GPU" in config(False)) == (True, False)


def test_the_revision_follows_the_pod_and_not_the_number_of_pods(release):
    def revision(**given):
        return manifests.revision_of(manifests.pod_template(settings(**given), release, SOURCES))

    assert revision() == revision(replicas=5, maxReplicas=9) != revision(memory="1Gi")


def test_a_pod_gets_longer_to_end_than_its_requests_do(release):
    spec = pod(release, drainTimeout="10m")
    assert "--exit-timeout-secs=600" in spec["containers"][0]["args"]
    assert spec["terminationGracePeriodSeconds"] > 605


def test_an_autoscaler_alone_has_the_number_of_pods():
    scaled = settings(maxReplicas=4, scaleMetric="queue", scaleTarget="0.5")
    assert "replicas" not in manifests.deployment(scaled, "id", {})
    assert manifests.deployment(settings(), "id", {})["replicas"] == 2
    [metric] = manifests.autoscaler(scaled, "name")["metrics"]
    assert metric["pods"]["target"] == {"type": "AverageValue", "averageValue": "500m"}


def test_a_client_of_a_model_with_sequences_stays_with_one_pod(tmp_path, release):
    write_scale_model(tmp_path, config="sequence_batching {}")
    services = [
        manifests.service(settings(), one, "id") for one in (release, build_release(tmp_path))
    ]
    assert [service["sessionAffinity"] for service in services] == ["None", "ClientIP"]


def test_an_archives_address_holds_no_credential_and_no_expiry(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    storage = Storage("models", "f", region="eu-west-1", key_id="KEY", secret="secret")
    assert storage.address("d") == "https://models.s3.eu-west-1.amazonaws.com/f/d.tar.gz"
    assert storage.address("d", "http://minio:9000") == "http://minio:9000/models/f/d.tar.gz"


def test_an_indexs_password_stays_out_of_the_pods_spec(tmp_path):
    line = "--extra-index-url https://me:hunter22@index.test/simple\nsix\n"
    (write_scale_model(tmp_path) / "requirements.txt").write_text(line)
    release = build_release(tmp_path)
    assert "hunter22" in str(release.requirements)
    assert "hunter22" not in json.dumps(pod(release))


@given(st.text(min_size=1, max_size=80), st.text(min_size=1, max_size=80))
def test_any_stack_gets_a_name_that_dns_allows_and_that_is_its_own(project, stack):
    name = default_name(project, stack)
    assert settings(name=name).name == name
    assert name != default_name(project, f"{stack}_")


@pytest.mark.parametrize(
    ("given", "spelt"),
    [("0.5", "500m"), ("2000m", "2"), ("1.5Gi", "1536Mi"), ("1024Mi", "1Gi"), ("1000.0", "1k")],
)
def test_a_quantity_is_spelt_as_the_server_will_store_it(given, spelt):
    assert manifests.quantity(given) == spelt


@pytest.mark.parametrize(
    ("backend", "gpus", "serial"), [("vllm", 1, True), ("vllm", 0, False), ("python", 1, False)]
)
def test_models_load_one_at_a_time_only_beside_vllm_on_a_gpu(tmp_path, backend, gpus, serial):
    (write_scale_model(tmp_path) / "config.pbtxt").write_text(f'backend: "{backend}"')
    [main] = pod(build_release(tmp_path), gpus=gpus)["containers"]
    variable = {"name": "TRITON_PARALLEL_INSTANCE_LOADING", "value": "0"}
    assert ("--model-load-thread-count=1" in main["args"]) == serial
    assert (variable in main.get("env", ())) == serial
