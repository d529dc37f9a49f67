"""A deployment on a real cluster, which the tests share."""

import json
import re
import shutil

import numpy as np
import pytest
import requests
import tritonclient.grpc as triton_grpc
import yaml
from tritonclient.utils import InferenceServerException

from tests.compat.releases import record_of
from tests.infra.kubernetes.served import HERE, NAME, NOT_OURS, STACK, TOKEN, Served
from tests.rig.cache import RigError
from tests.rig.kubernetes.cluster import BUCKET, GPUS
from tests.support.environment import CHECKOUT
from tests.support.triton import free_ports, wait_for, write_onnx_model
from tests.tritonup_cli.ops.support import as_json, refusal, running
from tritonup import conda
from tritonup.errors import DeployError

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def shared(rig):
    if not conda.client():
        pytest.skip("the cluster comes from conda-forge: install micromamba")
    rig.cluster.start()
    rig.cluster.kubectl("apply", "--filename", HERE / "label_policy.yaml")
    rig.cluster.storage().put_object(Bucket=BUCKET, Key=NOT_OURS, Body=b"")
    return Served(rig)


@pytest.fixture
def vacant(shared):
    shared.vacate()
    return shared


@pytest.fixture
def served(shared):
    shared.ensure_serving()
    return shared


@pytest.fixture
def deployed(shared):
    """Pods serve, whichever release."""
    if not shared.ready():
        shared.ensure_serving()
    return shared


@pytest.mark.exhaustive
def test_a_first_up_that_fails_says_why_and_is_mended_though_its_pods_held_every_gpu(vacant):
    served = vacant
    served.write("unloadable")
    served.configure(gpus=GPUS // 2)
    said = served.failed_up()
    assert "the registry refuses [hidden]" in said and "Caused by OSError: why" in said
    report = as_json(served.project, "status", code=1)
    assert (report["health"], [pod["ready"] for pod in report["pods"]]) == (
        "not deployed",
        [False, False],
    )
    assert "the registry refuses [hidden]" in served.project.tritonup("logs", "-n", "999").stdout

    served.write(2)
    served.configure(gpus=None)
    served.up()
    assert served.infer() == {"y": [2.0]}


def test_the_outputs_lead_to_the_service_and_name_the_release_that_answers(served):
    assert served.infer() == {"y": [2.0]}
    outputs = served.project.outputs(STACK)
    assert record_of("ee3d050")["outputs"]["kubernetes"].keys() <= outputs.keys()
    assert outputs["httpUrl"] == f"http://{NAME}.serving.svc:8000"
    assert outputs["grpcUrl"] == f"{NAME}.serving.svc:8001"
    assert outputs["metricsUrl"] == f"http://{NAME}.serving.svc:8002/metrics"
    plain = served.project.pulumi("stack", "output").stdout
    assert outputs["httpUrl"] in plain and "[secret]" not in plain
    assert (outputs["models"], list(outputs["engines"])) == (["scale"], ["scale"])
    releases = [
        pod["metadata"]["annotations"]["tritonup/release"] for pod in served.pods().values()
    ]
    assert releases == [outputs["release"]] * 2


def test_the_stored_objects_are_those_of_a_gpu_service(served):
    [main] = served.deployment()["spec"]["template"]["spec"]["containers"]
    assert [main["resources"][kind]["nvidia.com/gpu"] for kind in ("requests", "limits")] == [
        "1"
    ] * 2
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= main.keys()
    service = served.cluster.get("service", NAME)["spec"]
    assert (service["type"], [(port["name"], port["port"]) for port in service["ports"]]) == (
        "ClusterIP",
        [("http", 8000), ("grpc", 8001), ("metrics", 8002)],
    )
    wait_for(lambda: served.cluster.get("pdb", NAME)["status"]["disruptionsAllowed"] == 1)
    pods = served.pods().values()
    assert len(pods) == 2
    for pod in pods:
        notes, address = pod["metadata"]["annotations"], pod["status"]["podIP"]
        url = f"{address}:{notes['prometheus.io/port']}{notes['prometheus.io/path']}"
        assert "nv_inference_count" in served.cluster.host.run(f"curl -s {url}").stdout
    memory = served.cluster.kubectl("exec", f"deployment/{NAME}", "--", "df", "-h", "/dev/shm")
    assert re.search(r"tmpfs +512M", memory)


def test_no_secret_is_in_a_spec_a_process_the_state_or_the_output(served):
    public = served.cluster.kubectl("get", "deployments,pods,configmaps", "--output", "json")
    processes = served.cluster.host.run("cat /proc/[0-9]*/cmdline", check=False).stdout
    assert "--model-repository" in processes
    seen = "\n".join([public, processes, served.project.export(STACK), served.project.log])
    encoded = [v for secret in served.cluster.get("secrets") for v in secret["data"].values()]
    assert "tritonup/release" in public and any(len(value) > 20 for value in encoded)
    for secret in (TOKEN, served.cluster.keys["writer"][1], *(v for v in encoded if len(v) > 20)):
        assert secret not in seen
    # The model has its token, and not the storage's key.
    log = served.project.tritonup("logs", "-n", "999").stdout
    assert len(set(re.findall(r"^\[(\w+)\] moody has \[hidden\] None$", log, re.M))) == 2


def test_clients_in_the_cluster_cannot_reach_model_control(served):
    routes = ("repository/models/scale/unload", "repository/models/scale/load", "repository/index")
    for route in (*routes, "logging", "trace/setting", "systemsharedmemory/unregister"):
        for header in ("closed: @RANDOM@", "other: x"):
            call = f"curl -s -o /dev/null -w '%{{http_code}}' -H '{header}' -d '{{}}'"
            answer = served.cluster.host.run(f"{call} {served.address}:8000/v2/{route}")
            assert answer.stdout == "403", route


def test_the_tunnel_carries_http_grpc_and_metrics_but_no_model_control(served):
    port = free_ports()
    with running(served.project, "tunnel", "--port", port) as tunnel, requests.Session() as web:
        tunnel.shows("The tunnel is open.")
        web.trust_env = False
        assert web.get(f"http://localhost:{port}/v2/models/scale/ready", timeout=30).ok
        assert "nv_inference" in web.get(f"http://localhost:{port + 2}/metrics", timeout=30).text
        with triton_grpc.InferenceServerClient(f"localhost:{port + 1}") as client:
            x = triton_grpc.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([4]))
            assert client.infer("scale", [x]).as_numpy("y") == [8]
            with pytest.raises(InferenceServerException, match="restricted"):
                client.unload_model("scale")


def test_status_adds_up_the_pods_and_bench_measures_one(served):
    def counts():
        pods = served.pods().values()
        stats = (f"curl -s {pod['status']['podIP']}:8000/v2/models/stats" for pod in pods)
        answers = (json.loads(served.cluster.host.run(call).stdout) for call in stats)
        return [answer["model_stats"][0]["inference_count"] for answer in answers]

    before = counts()
    [level] = as_json(served.project, "bench", "scale", "--concurrency=2", "--duration=300ms")[
        "levels"
    ]
    after = counts()
    assert level["errors"] == 0
    assert sum(now > then for now, then in zip(after, before, strict=True)) == 1
    report = as_json(served.project, "status", "--interval", "0.1")
    assert (report["health"], [pod["ready"] for pod in report["pods"]]) == ("ready", [True, True])
    assert report["models"][0]["traffic"]["requests"] == sum(after)


def test_the_other_commands_work_or_say_why_not(served):
    checks = {one["name"]: one["state"] for one in as_json(served.project, "doctor")["checks"]}
    assert [checks[name] for name in ("Cluster", "Rights", "Storage")] == ["ok"] * 3
    assert "model control is closed" in refusal(served.project, "tune", "scale", "--p95", "1s")
    served.project.tritonup("monitor")
    config = served.project.path / "monitoring/prometheus.yml"
    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    selector = job["kubernetes_sd_configs"][0]["selectors"][0]["label"]
    assert len(served.cluster.get("pods", "--selector", selector)) == 2


@pytest.mark.exhaustive
def test_up_makes_only_what_was_lost_even_once_kubectl_selects_another_context(served, tmp_path):
    elsewhere = {"name": "other", "context": {"cluster": "other", "user": "rig"}}
    first = tmp_path / "first.yaml"
    first.write_text(yaml.safe_dump({"current-context": "other", "contexts": [elsewhere]}))
    both = {"KUBECONFIG": f"{first}:{served.cluster.kubeconfig}"}
    before = served.cluster.leftovers()
    [key] = set(served.cluster.stored()) - {NOT_OURS}
    served.cluster.storage().delete_object(Bucket=BUCKET, Key=key)
    served.cluster.kubectl("delete", "pdb", NAME)
    output = served.project.up(STACK, env=both).output
    assert re.search(r"Resources:\s+\+ 1 created\s+~ 1 updated\s+2 changes", output), output
    assert served.cluster.leftovers() == before


@pytest.mark.exhaustive
def test_the_preview_of_a_new_release_replaces_nothing(served):
    served.write(3)
    preview = served.project.pulumi("preview").stdout
    assert re.search(r"~ .*:Deployment .* update", preview) and "replace" not in preview, preview


@pytest.mark.exhaustive
def test_a_release_that_loads_but_cannot_answer_never_gets_a_request(served):
    old, generation = served.ready(), served.deployment()["metadata"]["generation"]
    outputs = served.project.outputs(STACK)
    served.write("mute")
    served.set_offset(100)
    # A Service of the user's own, whose selector also fits the pod that tries the release.
    selector = f"--selector=app.kubernetes.io/instance={NAME}"
    served.cluster.kubectl("expose", "deployment", NAME, "--name=own", "--port=8000", selector)
    address = served.cluster.get("service", "own")["spec"]["clusterIP"]
    wait_for(
        lambda: not served.cluster.host.run(f"curl -m 1 {address}:8000", check=False).returncode
    )
    with served.under_load(address) as answers:
        said = served.failed_up()
    served.cluster.kubectl("delete", "service", "own")
    assert "could not convert string to float: 'mute'" in said and "old pods" in said
    assert set(answers) == {"2.0"}
    assert (set(served.pods()), served.deployment()["metadata"]["generation"]) == (old, generation)
    assert served.project.outputs(STACK) == outputs


def test_a_pod_that_has_no_room_or_is_refused_stops_an_update_before_an_old_one_ends(served):
    template = served.deployment()["spec"]["template"]
    template["metadata"]["annotations"]["tritonup/revision"] = "next"
    for amounts in template["spec"]["containers"][0]["resources"].values():
        amounts["nvidia.com/gpu"] = GPUS
    with pytest.raises(DeployError, match=r"Insufficient nvidia.com/gpu.\nAdd a .*`keepCapacity`"):
        served.rehearse(template, spare_pod=True)
    # Without a spare pod a full quota is no obstacle, since an old pod goes first.
    served.cluster.kubectl("create", "quota", "full", "--hard=pods=2")
    wait_for(lambda: served.cluster.get("quota", "full")["status"].get("used"))
    served.rehearse(template, spare_pod=False)
    template["spec"]["serviceAccountName"] = "mistyped"
    with pytest.raises(DeployError, match='"mistyped" not found'):
        served.rehearse(template, spare_pod=False)
    served.cluster.kubectl("delete", "quota", "full")


@pytest.mark.exhaustive
def test_a_pod_whose_triton_fell_back_to_the_cpu_fails_its_trial(served):
    template = served.deployment()["spec"]["template"]
    template["metadata"]["annotations"]["tritonup/revision"] = "next"
    template["spec"]["containers"][0]["env"] = [{"name": "CUDA_VISIBLE_DEVICES", "value": "1"}]
    with pytest.raises(DeployError, match=r"(?s)fell back to the CPU: CUDA driver.*old pods"):
        served.rehearse(template, spare_pod=True)


@pytest.mark.exhaustive
def test_a_pod_whose_model_has_died_is_restarted(served):
    name = served.kill_a_models_process()
    with served.under_load() as answers:
        wait_for(lambda: served.pods()[name]["status"]["containerStatuses"][0]["restartCount"], 240)
        wait_for(lambda: name in served.ready())
    assert any("500" in answer for answer in answers)
    with served.under_load() as answers:
        as_json(served.project, "status")
    assert set(answers) == {"2.0"}


@pytest.mark.exhaustive
def test_the_liveness_probe_fails_only_in_a_pod_whose_model_has_died(served):
    [main] = served.deployment()["spec"]["template"]["spec"]["containers"]
    probe = ("--", *main["livenessProbe"]["exec"]["command"])
    name = served.kill_a_models_process()
    try:
        served.cluster.kubectl("exec", max(served.ready()), *probe)
        with pytest.raises(RigError, match="these models has died: scale"):
            served.cluster.kubectl("exec", name, *probe)
    finally:
        served.replace_pod(name)


@pytest.mark.exhaustive
def test_a_pod_of_the_old_release_can_still_be_replaced_after_another_failed_update(served):
    requirements = served.write(3) / "requirements.txt"
    requirements.write_text("numpy>=2\n")
    assert "The image's own numpy==1." in served.failed_up()
    served.replace_pod(min(served.ready()))


def test_an_update_loses_no_request_and_hands_the_replicas_to_the_autoscaler(served):
    served.write(3)
    served.configure(maxReplicas=3)
    served.set_offset(100)
    rescales = ("events", "--field-selector", "reason=SuccessfulRescale")
    served.cluster.kubectl("delete", *rescales)
    with served.under_load() as answers:
        served.up()
        wait_for(lambda: len(served.cluster.get("pods")) == 2)
    assert (answers[0], answers[-1], set(answers)) == ("2.0", "103.0", {"2.0", "103.0"})
    events = served.cluster.get(*rescales)
    assert events == []  # The number never fell, so the autoscaler had nothing to raise.
    scaler = served.cluster.get("hpa", NAME)["spec"]
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (2, 3)
    assert (len(served.cluster.stored()), len(served.cluster.get("secrets"))) == (2, 2)


@pytest.fixture
def autoscaled(served):
    served.configure(maxReplicas=3)
    served.up()


@pytest.mark.exhaustive
@pytest.mark.usefixtures("autoscaled")
def test_a_rollout_that_fails_midway_is_undone_and_keeps_the_autoscalers_number(served):
    served.cluster.kubectl("scale", "deployment", NAME, "--replicas=3")
    wait_for(lambda: len(served.ready()) == 3)
    template = served.deployment()["spec"]["template"]
    served.write("unloadable")
    served.configure(keepCapacity=False, nodeSelector=["kubernetes.io/os=linux"])
    with served.under_load() as answers:
        said = served.failed_up()
    assert "the registry refuses [hidden]" in said and "serves again" in said
    assert set(answers) == {"2.0"}
    assert (served.deployment()["spec"]["template"], len(served.ready())) == (template, 3)


@pytest.mark.usefixtures("autoscaled")
@pytest.mark.exhaustive
def test_what_was_deleted_comes_back_here_on_a_cpu_with_a_portable_backend(served):
    served.cluster.kubectl("delete", "deployment", NAME)
    assert as_json(served.project, "status", code=1)["health"] == "gone"
    write_onnx_model(served.project.models / "negate")
    (served.project.models / "negate/requirements.txt").write_text("numpy\nsix\n")
    served.configure(models=["negate"], gpus=0, replicas=1, maxReplicas=None)
    served.let_the_pods_only_read()
    served.up()
    assert served.infer("negate", "2") == {"y": [-2.0]}
    assert served.project.outputs(STACK)["engines"] == {"negate": "ONNX Runtime (portable)"}
    assert "nvidia.com/gpu" not in json.dumps(served.deployment()["spec"])
    # The autoscaler's minimum was 2.
    assert (served.cluster.get("hpa"), served.deployment()["spec"]["replicas"]) == ([], 1)
    served.cluster.kubectl("exec", min(served.ready()), "--", "/work/python/bin/python3", "-msix")


@pytest.mark.exhaustive
def test_an_app_takes_the_place_of_models_that_were_scaled_to_nothing_by_hand(served):
    served.cluster.kubectl("scale", "deployment", NAME, "--replicas=0")
    shutil.copytree(CHECKOUT / "examples/pytriton", served.project.path / "app")
    served.configure(app="app/server_v1.py", maxReplicas=2)
    served.up()
    assert served.project.outputs(STACK)["models"] == ["predictor_a"]
    [[negative, positive]] = served.infer("predictor_a", "good")["probs"]
    assert positive > negative
    call = f"curl -s -o /dev/null -w '%{{http_code}}' -d '{{}}' {served.address}:8000"
    assert served.cluster.host.run(f"{call}/v2/repository/index").stdout == "403"

    shutil.rmtree(served.project.path / "app")
    served.project.destroy(STACK)
    assert served.cluster.leftovers() == [NOT_OURS]


@pytest.mark.exhaustive
def test_destroy_spares_a_deployment_that_has_only_the_name(served):
    own = served.deployment()["metadata"]["labels"]["tritonup/deployment"]
    label = ("label", "--overwrite", "deployment", NAME)
    served.cluster.kubectl(*label, "tritonup/deployment=theirs")
    try:
        result = served.project.destroy(STACK, check=False)
        assert result.code and "is not this stack's" in result.output, result.output
        assert served.ready()
    finally:
        served.cluster.kubectl(*label, f"tritonup/deployment={own}")


def test_destroy_needs_no_models_and_leaves_only_what_was_not_ours(deployed):
    served = deployed
    [own] = set(served.cluster.stored()) - {NOT_OURS}
    served.cluster.storage().create_multipart_upload(Bucket=BUCKET, Key=f"{own}.interrupted")
    shutil.rmtree(served.project.models)
    served.project.destroy(STACK)
    assert served.cluster.leftovers() == [NOT_OURS]
