"""The `ssh` target through the real Pulumi CLI. The tests share one host, and run in order."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from provisioning import credentials, layout
from tests.infra.ssh_site import ROOT, STACK, Site
from tests.rig.apt import DRIVER
from tests.support.load import steady_load
from tests.support.triton import wait_for, write_scale_model
from tritonup.client import connect

pytestmark = pytest.mark.integration

TOKEN = "hf_0nlyForTheModelsEyes"
AWKWARD = 'it\'s "$(touch /tmp/owned)" `id` %h \\n\nsecond line ü'
# What the user had on the host before us, and must have after.
USERS_THINGS = """
    cat /etc/docker/daemon.json; docker images --format '{{.Repository}}:{{.Tag}}'
    docker volume ls -q; docker network ls --format '{{.Name}}'; docker ps -aq
    iptables -S DOCKER-USER; iptables -S OUTPUT; cat /etc/passwd /etc/group
    find /etc/nginx -type f | sort | xargs md5sum
    find /etc/systemd/system | sort; ls /var/lib /home/ubuntu; apt-mark showhold
    curl -sS http://localhost/
"""


@pytest.fixture(scope="module")
def site(rig):
    host = rig.host(flavour="preinstalled", user="ubuntu")
    host.run("systemctl start docker nginx; echo my own site > /var/www/html/index.html")
    host.run("tar -cT /dev/null | docker import - mine:1; docker volume create mine")
    env = {"AWKWARD": AWKWARD, "EMPTY": "", "__DUNDER": "kept"}
    site = Site(rig, host, models=["scale"], env=env)
    site.project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
    scale = write_scale_model(site.project.models)
    (scale / "1/weights.bin").write_bytes(np.random.default_rng(0).bytes(2_000_000))
    (scale / "requirements.txt").write_text("six\nnumpy\n")
    site.before = site.sh(USERS_THINGS)
    return site


@pytest.fixture(scope="module")
def served(site):
    """The first deployment, which needs apt while something else holds its lock."""
    site.sh("dpkg --purge rsync")
    with ThreadPoolExecutor(1) as pool:
        with site.host.apt_lock("frontend"):
            up = pool.submit(site.up)
            attempts = "journalctl -t sudo -o cat | grep -c 'apt-get install' || true"
            wait_for(lambda: up.done() or int(site.sh(attempts)) >= 2)
        site.first_output = up.result()
    return site


def pulls(site):
    return [path for name, path in site.rig.services.requests if name == "nvcr.io"]


def test_a_preview_leaves_the_host_alone(site):
    assert "HostServer" in site.project.pulumi("preview").output
    assert "Accepted" not in site.sh("journalctl -u ssh -o cat")


def test_a_driver_that_is_too_old_is_refused_before_the_pull(site):
    site.host.set_driver("535.183.01")
    try:
        output = site.failed_up()
    finally:
        site.host.set_driver(DRIVER)
    assert "driver is 535.183.01" in output and "needs 580 or newer" in output
    assert not pulls(site)


def test_too_little_disk_is_refused_before_the_pull_and_destroy_clears_the_attempt(site):
    site.sh("fallocate -l $(( $(df -B1 --output=avail / | tail -1) - 5000000000 )) /ballast")
    try:
        output = site.failed_up()
    finally:
        site.sh("rm /ballast")
    assert "GB of disk free, and needs 40." in output
    assert not pulls(site)
    site.project.destroy(STACK)
    assert site.sh(USERS_THINGS) == site.before


def test_the_first_up_waits_for_apt_and_installs_only_what_is_missing(served):
    assert "Waiting for another program to release apt's lock" in served.first_output
    assert "Installing rsync\n" in served.first_output
    assert "toolkit" not in served.first_output
    assert 'scale: {"x": [1.0]} -> {"y": [2.0]}' in served.first_output
    assert served.outputs["engines"]["scale"] == "Triton's Python backend"
    assert served.sh("curl -sS http://localhost/") == "my own site"


def test_a_second_up_from_another_folder_changes_nothing(served):
    started, project = served.container()["Id"], served.project
    activity = served.host.path(layout.ACTIVITY_FILE).stat().st_mtime_ns
    home, project.path = project.path, project.workdir / "elsewhere"
    shutil.copytree(home, project.path, symlinks=True, copy_function=shutil.copy)
    try:
        project.up(STACK, "--expect-no-changes")
    finally:
        project.path = home
    assert served.container()["Id"] == started
    assert served.host.path(layout.ACTIVITY_FILE).stat().st_mtime_ns == activity


def test_variables_reach_the_models_unchanged(served):
    environ = served.in_container("cat /proc/1/environ").stdout.split("\0")
    assert {f"AWKWARD={AWKWARD}", "EMPTY=", "__DUNDER=kept", f"HF_TOKEN={TOKEN}"} <= set(environ)
    assert served.in_container("test -e /tmp/owned", check=False).returncode == 1


def test_no_secret_is_in_the_state_the_logs_or_what_others_on_the_host_can_see(served):
    on_host = served.sh(
        "journalctl -o cat --all; ps -eww -o args; cat /etc/systemd/system/tritonup-*; "
        "docker inspect tritonup-triton $(docker images -q); "
        "docker images -q | xargs -n 1 docker history --no-trunc; "
        "cat /var/lib/docker/overlay2/*/diff/run/tritonup/* 2> /dev/null; "
        f"runuser -u ubuntu -- cat $(find {ROOT} -type f) 2> /dev/null; true"
    )
    for place in (on_host, served.project.export(STACK), served.project.log):
        for secret in (TOKEN, served.outputs["apiKey"], "PRIVATE KEY"):
            assert secret not in place


def test_the_container_has_its_limits_and_keeps_its_gpu_on_a_daemon_reload(served):
    config = served.container()["HostConfig"]
    assert config["ShmSize"] >= 2**30 and config["LogConfig"]["Config"]["max-size"]
    limits = {limit["Name"]: limit["Soft"] for limit in config["Ulimits"]}
    assert (limits["memlock"], limits["stack"]) == (-1, 2**26)
    served.sh("systemctl daemon-reload")
    assert "GPU 0" in served.in_container("nvidia-smi -L").stdout


def test_one_setting_rotates_the_key_and_triton_runs_on(served):
    old, started = served.bearer, served.container()["Id"]
    served.configure(apiKeyVersion=2)
    served.up()
    assert served.bearer != old and served.scaled() == 2
    assert served.request("GET", "/v2", headers=old)[0] == 401
    assert served.container()["Id"] == started
    assert not served.sh(f"grep -rlF {old['authorization'].split()[1]} {ROOT} || true")


def test_the_preview_names_the_changes_and_the_update_drops_no_request(served):
    started = served.container()["Id"]
    write_scale_model(served.project.models, factor=3)
    write_scale_model(served.project.models, "extra")
    served.configure(models=["scale", "extra"])
    preview = served.project.pulumi("preview").output
    assert "Models added: extra" in preview and "Models changed: scale" in preview
    assert "Triton keeps serving throughout" in preview
    with steady_load(lambda: connect(served.outputs), "scale", clients=1) as traffic:
        output = served.up()
    assert (traffic.failures, set(traffic.answers)) == ([], {2, 3})
    assert served.container()["Id"] == started
    inodes = served.sh(f"stat -c %i {ROOT}/models/store/*/1/weights.bin").split()
    assert len(inodes) > 1 and len(set(inodes)) == 1
    assert "Pulling" not in output and "Installing" not in output


def test_a_requirement_cannot_replace_the_images_numpy(served):
    requirements, started = served.project.models / "scale/1/requirements.txt", served.container()
    requirements.write_text("numpy>=2\n")
    output = served.failed_up()
    requirements.unlink()
    assert "Triton restarts, because the models' requirements change" in output
    assert "The image's own numpy==1." in output
    assert served.container()["Id"] == started["Id"]


@pytest.mark.parametrize(
    ("method", "reason"),
    [("initialize", "could not load `scale`"), ("execute", "`scale` did not answer")],
)
def test_a_failed_update_shows_tritons_reason_and_goes_back(served, method, reason):
    before = served.scaled()
    with (served.project.models / "scale/1/model.py").open("a") as model:
        model.write(f"\n    def {method}(self, _):\n        import os\n")
        model.write("        raise ValueError('bad weights for ' + os.environ['HF_TOKEN'])")
        model.write(" from OSError('why')\n")
    served.configure(apiKeyVersion=f"with a failed {method}", models=["scale"])
    output = served.failed_up()
    write_scale_model(served.project.models, factor=3)
    assert reason in output and "bad weights for [hidden]" in output
    assert ("Caused by OSError: why" in output) == (method == "initialize")
    assert "The previous release serves again." in output
    assert before and served.scaled() == before
    assert served.project.outputs(STACK) == served.outputs
    assert f"release={served.outputs['release']}" in served.sh(f"cat {layout.PROVEN}")


def test_triton_comes_back_after_a_crash(served):
    crashed = served.container()
    served.in_container("sh -c 'mkdir -p $HF_HOME && touch $HF_HOME/weights'")
    served.sh(f"kill -KILL {crashed['State']['Pid']}")
    running = "docker ps --no-trunc -qf name=tritonup-triton"
    wait_for(lambda: served.sh(running) not in ("", crashed["Id"]))
    assert wait_for(served.scaled) == 3
    assert served.in_container("sh -c 'ls $HF_HOME'").stdout == "weights\n"


def test_refresh_keeps_the_state_of_a_host_that_is_off_and_the_good_release_boots(served):
    served.sh("sync")
    served.host.kill()
    refresh = served.project.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
    assert "does not answer" in refresh.output
    served.host.start()
    assert wait_for(served.scaled) == 3
    assert "GPU 0" in served.in_container("nvidia-smi -L").stdout


def test_up_mends_stopped_services_and_prunes_the_releases_that_failed(served):
    served.sh("systemctl stop tritonup-gateway docker.socket docker")
    assert served.stored() == 4
    assert "Triton restarts, because it is down" in served.up()
    assert served.scaled() == 3
    assert served.stored() == 2


def test_a_changed_host_key_is_a_hard_error(served):
    key = served.host.path("/etc/ssh/ssh_host_ed25519_key")
    own = key.read_text()
    key.write_text(credentials.new_key_pair().private)
    served.sh("mv /etc/ssh/ssh_host_ed25519_key.pub /root; systemctl restart ssh")
    logins = "journalctl -u ssh -o cat | grep -c Accepted"
    before = served.sh(logins)
    try:
        output = served.failed_up()
        assert served.sh(logins) == before
    finally:
        key.write_text(own)
        served.sh("mv /root/*.pub /etc/ssh; systemctl restart ssh")
    assert f"The host key of {served.host.address} has changed" in output


def test_a_second_stack_cannot_take_the_host(served):
    other = Site(served.rig, served.host, models=["scale"])
    write_scale_model(other.project.models)
    assert f"already serves another stack, `{served.project.name}/ssh`" in other.failed_up()
    assert served.scaled() == 3


def test_a_host_without_a_driver_is_refused_unless_gpu_is_false(served):
    served.host.set_driver(None)
    served.sh("systemctl stop tritonup-triton")
    assert served.request("GET", "/v2/health/live")[0] == 503
    assert "pulumi config set gpu false" in served.failed_up()

    write_scale_model(served.project.models, factor=5, config="instance_group { kind: KIND_GPU }")
    write_onnx_model(served.project.models / "negate")
    served.configure(gpu=False, models=["scale", "negate"])
    output = served.up()
    assert "these run on the CPU: negate, scale" in output and served.scaled() == 5
    assert 'negate: {"x": [1.0]} -> {"y": [-1.0]}' in output
    assert served.outputs["engines"]["negate"] == "ONNX Runtime (portable)"


def test_an_address_outside_allowed_cidrs_is_refused_and_the_proof_goes_through_ssh(served):
    served.configure(allowedCidrs="203.0.113.0/24", port=9000)
    output = served.up()
    assert "through SSH" in output and '{"y": [5.0]}' in output
    status, body = served.request("GET", "/v2", port=9000)
    assert status == 403 and "allowedCidrs" in body
    assert not served.host.accepts(8000)


def test_destroy_needs_no_models_and_removes_only_what_is_ours(served):
    shutil.rmtree(served.project.models)
    served.project.destroy(STACK)
    assert served.sh(USERS_THINGS) == served.before
    assert not served.host.accepts(9000)


@pytest.mark.exhaustive
def test_destroy_succeeds_on_a_dead_host_and_says_what_is_left(served):
    write_scale_model(served.project.models)
    served.configure(gpu=True, models=["scale"])
    served.failed_up()
    served.host.kill()
    assert f"sudo bash {layout.UNINSTALL}" in served.project.destroy(STACK).output
    assert "HostClaim" not in served.project.export(STACK)


def write_onnx_model(folder):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 17)]
    (folder / "1").mkdir(parents=True)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), folder / "1/model.onnx"
    )
    config = (folder.parent / "scale/config.pbtxt").read_text()
    (folder / "config.pbtxt").write_text(config.replace("python", "onnxruntime"))
