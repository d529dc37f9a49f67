"""The `ssh` target through the real Pulumi CLI. The tests share one host."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest

from provisioning import credentials, layout
from tests.infra.ssh_site import ROOT, STACK, Site
from tests.rig.apt import DRIVER
from tests.support.imports import witnessed
from tests.support.load import steady_load
from tests.support.starting_files import StartingFiles
from tests.support.triton import wait_for, write_onnx_model, write_scale_model
from tritonup.client import connect
from tritonup.phases import phases_of
from tritonup.stack import Stack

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
    env["QUOTED_TOKEN"] = "one that a broken model writes to the journal"
    site = Site(rig, host, models=["scale"], env=env)
    site.project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
    scale = write_scale_model(site.project.models)
    (scale / "1/weights.bin").write_bytes(np.random.default_rng(0).bytes(2_000_000))
    (scale / "requirements.txt").write_text("six\nnumpy\n")
    site.before, site.start = site.sh(USERS_THINGS), StartingFiles(site.project, STACK)
    return site


@pytest.fixture
def vacant(site):
    """Nothing of the stack's is on the host."""
    site.start.restore()
    if site.host.path(ROOT).exists():
        site.project.destroy(STACK)
    site.rig.services.requests.clear()
    return site


@pytest.fixture
def served(site):
    """It serves `scale`, which doubles, with the settings above."""
    if site.start.restore() or not site.outputs or site.scaled() != 2:
        site.up()
    return site


@pytest.fixture
def deployed(site, request):
    """It serves some release, on whichever port."""
    return site if site.outputs and site.scaled() else request.getfixturevalue("served")


@pytest.fixture
def driver(site):
    """Changes the host's driver until the test ends."""
    yield site.host.set_driver
    site.host.set_driver(DRIVER)


def pulls(site):
    return [path for name, path in site.rig.services.requests if name == "nvcr.io"]


def logins(site):
    journal = site.sh("journalctl --sync; journalctl -u ssh -o cat")
    assert "Server listening" in journal
    return journal.count("Accepted")


def break_model(site, method):
    with (site.project.models / "scale/1/model.py").open("a") as model:
        model.write(f"\n    def {method}(self, _):\n        import os\n")
        model.write("        raise ValueError('bad weights for ' + os.environ['QUOTED_TOKEN'])")
        model.write(" from OSError('why')\n")


@pytest.mark.exhaustive
def test_a_preview_leaves_the_host_alone(vacant):
    before = logins(vacant)
    assert "HostServer" in vacant.project.pulumi("preview").output
    assert logins(vacant) == before


@pytest.mark.exhaustive
def test_a_driver_that_is_too_old_is_refused_before_the_pull(vacant, driver):
    driver("535.183.01")
    output = vacant.failed_up()
    assert "driver is 535.183.01" in output and "needs 580 or newer" in output
    assert not pulls(vacant)


@pytest.mark.exhaustive
def test_too_little_disk_is_refused_before_the_pull_and_destroy_clears_the_attempt(vacant):
    site = vacant
    site.sh("fallocate -l $(( $(df -B1 --output=avail / | tail -1) - 5000000000 )) /ballast")
    try:
        output = site.failed_up()
    finally:
        site.sh("rm /ballast")
    assert "GB of disk free, and needs 40." in output
    assert not pulls(site)
    site.project.destroy(STACK)
    assert site.sh(USERS_THINGS) == site.before


def test_the_first_up_waits_for_apt_and_installs_only_what_is_missing(vacant):
    site = vacant
    site.sh("dpkg --purge rsync")

    def attempts():
        return site.sh("journalctl -t sudo -o cat").count("apt-get install")

    earlier = attempts()
    with ThreadPoolExecutor(1) as pool:
        with site.host.apt_lock("frontend"):
            up = pool.submit(site.up)
            wait_for(lambda: up.done() or attempts() >= earlier + 2)
        output = up.result()
    assert "Waiting for another program to release apt's lock" in output
    assert "Installing rsync\n" in output
    assert "toolkit" not in output
    assert pulls(site)
    assert 'scale: {"x": [1.0]} -> {"y": [2.0]}' in output
    assert site.outputs["engines"]["scale"] == "Triton's Python backend"
    assert site.sh("curl -sS http://localhost/") == "my own site"


def test_the_state_tells_where_the_last_updates_time_went(served, monkeypatch):
    for name, value in served.project.env.items():
        monkeypatch.setenv(name, value)
    phases = {phase.name: phase for phase in phases_of(Stack(served.project.files, STACK))}
    assert next(iter(phases)) == "login"
    assert phases["login"].end <= phases["set-up"].start < phases["proof"].start
    assert 0 < phases["proof"].seconds < time.time() - phases["login"].start < 3600


def test_a_second_up_from_another_folder_changes_nothing(served):
    started, project = served.container()["Id"], served.project
    activity = served.host.path(layout.ACTIVITY_FILE).stat().st_mtime_ns
    home, project.path = project.path, project.workdir / "elsewhere"
    shutil.copytree(home, project.path, symlinks=True, copy_function=shutil.copy)
    try:
        with witnessed() as seen:
            project.up(STACK, "--expect-no-changes", env=seen.env)
    finally:
        project.path = home
    assert seen.slow["program"] == {"pydantic"}
    assert seen.slow["providers"] == {"cryptography", "fabric", "paramiko"}
    assert served.container()["Id"] == started
    assert served.host.path(layout.ACTIVITY_FILE).stat().st_mtime_ns == activity


def test_variables_reach_the_models_unchanged(served):
    environ = served.in_container("cat /proc/1/environ").stdout.split("\0")
    assert {f"AWKWARD={AWKWARD}", "EMPTY=", "__DUNDER=kept", f"HF_TOKEN={TOKEN}"} <= set(environ)
    assert served.in_container("test -e /tmp/owned", check=False).returncode == 1


def test_no_secret_is_in_the_state_the_logs_or_what_others_on_the_host_can_see(served):
    # Each place, and something that shows it was read.
    on_host = {
        "journalctl --sync; journalctl -o cat --all": "HTTPService",
        "ps -eww -o args": "--model-repository",
        "cat /etc/systemd/system/tritonup-*": "ExecStart=",
        "docker inspect tritonup-triton $(docker images -q)": '"RepoTags"',
        "docker images -q | xargs -n 1 docker history --no-trunc": "CREATED BY",
        "cd /var/lib/docker/overlay2 && ls */diff; cat */diff/run/tritonup/* || true": "opt",
        f"find {ROOT} -type f | xargs runuser -u ubuntu -- cat 2>&1 || true": "Permission denied",
    }
    places = [(served.sh(script), sign) for script, sign in on_host.items()]
    places += [(text, "HostServer") for text in (served.project.export(STACK), served.project.log)]
    for text, sign in places:
        assert sign in text
        for secret in (TOKEN, served.outputs["apiKey"], "PRIVATE KEY"):
            assert secret not in text


def test_the_container_has_its_limits_and_keeps_its_gpu_on_a_daemon_reload(served):
    config = served.container()["HostConfig"]
    assert config["ShmSize"] >= 2**30 and config["LogConfig"]["Config"]["max-size"]
    limits = {limit["Name"]: limit["Soft"] for limit in config["Ulimits"]}
    assert (limits["memlock"], limits["stack"]) == (-1, 2**26)
    served.sh("systemctl daemon-reload")
    assert "GPU 0" in served.in_container("nvidia-smi -L").stdout


@pytest.mark.exhaustive
def test_one_setting_rotates_the_key_and_triton_runs_on(served):
    old, started = served.bearer, served.container()["Id"]
    served.configure(apiKeyVersion=2)
    served.up()
    assert served.bearer != old and served.scaled() == 2
    assert served.request("GET", "/v2", headers=old)[0] == 401
    assert served.container()["Id"] == started
    holders = f"grep -rlF -e {{}} {ROOT} || true"
    assert served.sh(holders.format(served.outputs["apiKey"]))
    assert not served.sh(holders.format(old["authorization"].split()[1]))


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
    assert "Swapping" in output
    assert "Pulling" not in output and "Installing" not in output


@pytest.mark.exhaustive
def test_a_requirement_cannot_replace_the_images_numpy(served):
    requirements, started = served.project.models / "scale/1/requirements.txt", served.container()
    requirements.write_text("numpy>=2\n")
    output = served.failed_up()
    assert "Triton restarts, because the models' requirements change" in output
    assert "The image's own numpy==1." in output
    assert served.container()["Id"] == started["Id"]


@pytest.mark.parametrize(
    ("method", "reason"),
    [("initialize", "could not load `scale`"), ("execute", "`scale` did not answer")],
)
@pytest.mark.exhaustive
def test_a_failed_update_shows_tritons_reason_and_goes_back(served, method, reason):
    break_model(served, method)
    served.configure(apiKeyVersion=f"with a failed {method}")
    output = served.failed_up()
    assert reason in output and "bad weights for [hidden]" in output
    assert ("Caused by OSError: why" in output) == (method == "initialize")
    assert "The previous release serves again." in output
    assert served.scaled() == 2
    assert served.project.outputs(STACK) == served.outputs
    assert f"release={served.outputs['release']}" in served.sh(f"cat {layout.PROVEN}")


@pytest.mark.exhaustive
def test_triton_comes_back_after_a_crash(served):
    crashed = served.container()
    served.in_container("sh -c 'mkdir -p $HF_HOME && touch $HF_HOME/weights'")
    served.sh(f"kill -KILL {crashed['State']['Pid']}")
    running = "docker ps --no-trunc -qf name=tritonup-triton"
    wait_for(lambda: served.sh(running) not in ("", crashed["Id"]))
    assert wait_for(served.scaled) == 2
    assert served.in_container("sh -c 'ls $HF_HOME'").stdout == "weights\n"


@pytest.mark.exhaustive
def test_refresh_keeps_the_state_of_a_host_that_is_off_and_the_good_release_boots(served):
    served.sh("sync")
    served.host.kill()
    try:
        refresh = served.project.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
    finally:
        served.host.start()
    assert "does not answer" in refresh.output
    assert wait_for(served.scaled) == 2
    assert "GPU 0" in served.in_container("nvidia-smi -L").stdout


@pytest.mark.exhaustive
def test_up_mends_stopped_services_and_prunes_the_releases_that_failed(served):
    write_scale_model(served.project.models, factor=3)
    write_scale_model(served.project.models, "extra")
    served.configure(models=["scale", "extra"])
    served.up()
    break_model(served, "initialize")
    served.failed_up()
    write_scale_model(served.project.models, factor=3)
    served.configure(models=["scale"])

    served.sh("systemctl stop tritonup-gateway docker.socket docker")
    assert served.stored() == 4
    assert "Triton restarts, because it is down" in served.up()
    assert served.scaled() == 3
    assert served.stored() == 2


@pytest.mark.exhaustive
def test_a_changed_host_key_is_a_hard_error(served):
    key = served.host.path("/etc/ssh/ssh_host_ed25519_key")
    own = key.read_text()
    key.write_text(credentials.new_key_pair().private)
    served.sh("mv /etc/ssh/ssh_host_ed25519_key.pub /root; systemctl restart ssh")
    before = logins(served)
    try:
        output = served.failed_up()
        assert logins(served) == before > 0
    finally:
        key.write_text(own)
        served.sh("mv /root/*.pub /etc/ssh; systemctl restart ssh")
    assert f"The host key of {served.host.address} has changed" in output


@pytest.mark.exhaustive
def test_a_second_stack_cannot_take_the_host(served):
    other = Site(served.rig, served.host, models=["scale"])
    write_scale_model(other.project.models)
    assert f"already serves another stack, `{served.project.name}/ssh`" in other.failed_up()
    assert served.scaled() == 2


@pytest.mark.exhaustive
def test_a_host_without_a_driver_is_refused_unless_gpu_is_false(served, driver):
    driver(None)
    served.sh("systemctl stop tritonup-triton")
    assert served.request("GET", "/v2/health/live")[0] == 503
    assert "pulumi config set gpu false" in served.failed_up()

    on_gpu = "instance_group { kind: KIND_GPU }"
    write_scale_model(served.project.models, factor=5, config=on_gpu)
    write_onnx_model(served.project.models / "negate", config=on_gpu)
    served.configure(gpu=False, models=["scale", "negate"])
    output = served.up()
    assert "these run on the CPU: negate, scale" in output and served.scaled() == 5
    assert 'negate: {"x": [1.0]} -> {"y": [-1.0]}' in output
    assert served.outputs["engines"]["negate"] == "ONNX Runtime (portable)"


@pytest.mark.exhaustive
def test_an_address_outside_allowed_cidrs_is_refused_and_the_proof_goes_through_ssh(served):
    served.configure(allowedCidrs="203.0.113.0/24", port=9000)
    output = served.up()
    assert "through SSH" in output and '{"y": [2.0]}' in output
    status, body = served.request("GET", "/v2", port=9000)
    assert status == 403 and "allowedCidrs" in body
    assert not served.host.accepts(8000)


def test_destroy_needs_no_models_and_removes_only_what_is_ours(deployed):
    port = urlsplit(deployed.outputs["httpUrl"]).port
    assert deployed.host.accepts(port)
    shutil.rmtree(deployed.project.models)
    deployed.project.destroy(STACK)
    assert deployed.sh(USERS_THINGS) == deployed.before
    assert not deployed.host.accepts(port)


@pytest.mark.exhaustive
def test_destroy_succeeds_on_a_dead_host_and_says_what_is_left(served):
    assert "HostClaim" in served.project.export(STACK)
    served.host.kill()
    try:
        output = served.project.destroy(STACK).output
    finally:
        served.host.start()
        served.sh(f"bash {layout.UNINSTALL}")
    assert f"sudo bash {layout.UNINSTALL}" in output
    assert "HostClaim" not in served.project.export(STACK)
    assert served.sh(USERS_THINGS) == served.before
