"""Updates of a host that serves, below Pulumi. The tests share one host."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
import pytest

from provisioning import gateway, image, layout, templates
from provisioning.connection import connect
from provisioning.progress import StepReporter
from provisioning.weights import fetch_weights
from tests.provisioning.served_host import KILL_MODELS, ServedHost
from tests.support.load import steady_load, write_pipeline
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError, InferenceError
from tritonup.images import STANDARD
from tritonup.progress import silent
from tritonup.repository import build_release

pytestmark = pytest.mark.integration

# Mostly one member changes. Where both do, half a swap would give a product that is not here.
ROUND = [(5, 7), (11, 7), (11, 13), (17, 13), (17, 7)]
FACTORS = [(2, 3), *ROUND * 3, (2, 3), (5, 7), (11, 7), (17, 7), (5, 7)]
CACHE = "/root/.cache"


@pytest.fixture(scope="module")
def shared(rig, tmp_path_factory):
    return ServedHost(rig.host(flavour="preinstalled", user="ubuntu"), tmp_path_factory.mktemp("m"))


@pytest.fixture
def empty(shared, tmp_path):
    """With no models in its folder. The host may serve anything, or nothing yet."""
    shared.models = tmp_path / "models"
    return shared


@pytest.fixture
def site(empty):
    """It serves `scale`, which doubles."""
    write_scale_model(empty.models)
    empty.ensure_deployed()
    return empty


def deploy_pipeline(site, first, second):
    write_pipeline(site.models, first, second)
    (site.models / "first/1/weights.bin").write_bytes(np.random.default_rng(0).bytes(2 << 20))
    write_scale_model(site.models, "bystander")
    site.deploy()


class Gate:
    """Has a model announce itself at `where` in its code, and wait there while the gate is shut."""

    def __init__(self, site, folder, where, name):
        self._shut = site.host.path(f"{layout.ROOT}/cache/{name}")
        self._reached = self._shut.with_suffix(".reached")
        wait = (
            f"while Path('{CACHE}/{name}').exists():\n"
            f"            Path('{CACHE}/{name}.reached').touch(); __import__('time').sleep(0.05)\n"
        )
        code = folder / "1/model.py"
        code.write_text(code.read_text().replace(where, f"{wait}        {where}"))

    def __enter__(self):
        self._shut.touch()
        return self

    def __exit__(self, *_):
        self._shut.unlink()

    def await_model(self):
        wait_for(self._reached.exists)


@pytest.mark.exhaustive
@pytest.mark.parametrize("updates", [4, 20])
def test_updates_under_load_fail_no_request_and_never_mix_an_ensemble(empty, updates):
    site, factors = empty, FACTORS[-updates - 1 :]
    deploy_pipeline(site, *factors[0])
    container = site.container()
    with steady_load(site.client, "pipeline", clients=2) as traffic:
        for before, after in pairwise(factors):
            write_pipeline(site.models, *after)
            loaded = {name.rpartition("-")[2] for name in site.loaded_by(site.deploy)}
            assert loaded == {n for i, n in enumerate(("first", "second")) if before[i] != after[i]}
            assert (site.ask("pipeline"), site.ask("first")) == (prod(after), after[0])
    assert traffic.failures == []
    assert set(traffic.answers) == set(map(prod, factors))
    assert site.container() == container
    assert site.sh(f"ls {layout.MODELS}/live").split() == [
        "bystander",
        "first",
        "pipeline",
        "second",
    ]
    # This release and the last, which share their weights.
    assert len(site.sh(f"ls {layout.MODELS}/store/*.json").split()) == 5
    assert len(set(site.sh(f"stat -c %i {layout.MODELS}/store/*/1/weights.bin").split())) == 1


@pytest.mark.exhaustive
def test_a_changed_ensemble_reloads_no_member_and_what_is_removed_goes(empty):
    site = empty
    # The third of these prunes a release that has a link to the weights of `first`.
    for factors in ((17, 7), (5, 7), (5, 11)):
        deploy_pipeline(site, *factors)
    site.edit_config("pipeline")
    assert site.loaded_by(site.deploy) == []
    (site.models / "bystander").rename(site.models / "scale")
    assert site.loaded_by(site.deploy) == ["scale"]
    with site.client() as client:
        assert (client.ready("bystander"), client.ready("scale")) == (False, True)


@pytest.mark.exhaustive
def test_requests_are_answered_while_a_model_is_stuck_loading(site):
    gate = Gate(site, write_scale_model(site.models, factor=3), "self.factor =", "slow")
    with ThreadPoolExecutor(17) as pool:
        with gate:
            update = pool.submit(site.deploy)
            gate.await_model()
            # More connections than Triton has HTTP threads.
            assert set(pool.map(site.ask, ["scale"] * 48)) == {2}
        update.result()
    assert site.ask("scale") == 3


@pytest.mark.exhaustive
def test_a_failed_load_or_proof_puts_the_previous_release_back_unnoticed(empty):
    site = empty
    deploy_pipeline(site, 2, 3)
    container, sample = site.container(), site.models / "pipeline/sample_request.json"
    with steady_load(site.client, "pipeline", clients=2) as traffic:
        write_pipeline(site.models, 5, "oops")
        with pytest.raises(DeployError, match=r"(?s)to float: 'oops'.*previous release serves"):
            site.deploy()
        assert set(traffic.answers) == {6}
        write_pipeline(site.models, 2, 7)
        sample.write_text(json.dumps({"inputs": {"x": 2}, "outputs": {"y": 29}}))
        with pytest.raises(DeployError, match=r'answered {"y": \[28.0\]}.*expects 29'):
            site.deploy()
    assert traffic.failures == []
    assert (site.ask("pipeline"), site.container()) == (6, container)
    assert (site.status().fault, site.status().blemishes) == ("", [])


def test_the_host_undoes_an_update_whose_computer_has_gone(site):
    write_scale_model(site.models, factor=4)
    rotated = replace(site.wanted, gateway=replace(site.wanted.gateway, api_key="new" * 20))

    def vanish(line):
        if line.startswith("scale: "):
            assert "4.0" in line
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        site.deploy(rotated, report=vanish)
    wait_for(lambda: site.answer("scale") == 2)
    assert (site.status().fault, site.status().blemishes) == ("", [])


@pytest.mark.exhaustive
def test_of_two_updates_at_once_the_later_wins(site):
    def overtake(line):
        if line.startswith("Examining"):
            wait_for(lambda: not site.sh(f"ls {layout.MODELS} | grep incoming || true"))
            write_scale_model(site.models, factor=5)
            site.deploy()

    with pytest.raises(DeployError, match="another update has taken the host over"):
        site.deploy(report=overtake)
    assert (site.ask("scale"), site.status().fault) == (5, "")


@pytest.mark.exhaustive
def test_a_model_that_cannot_load_twice_restarts_after_requests_in_flight_have_finished(site):
    write_scale_model(site.models, "idle")
    gate = Gate(site, write_scale_model(site.models, factor=6), "values =", "busy")
    site.deploy()
    write_scale_model(site.models, factor=7)
    seen = len(site.log())
    with ThreadPoolExecutor() as pool, steady_load(site.client, "idle", clients=1):
        with gate:
            answer = pool.submit(site.ask, "scale")
            gate.await_model()
            update = pool.submit(site.deploy, replace(site.wanted, obstacles={"scale": "is large"}))
            wait_for(lambda: update.done() or "Signal (15)" in site.log()[seen:])
        assert answer.result() == 6
        update.result()
    assert "Signal (15)" in site.log()[seen:] and site.ask("scale") == 7
    # The clients that go on asking did not keep Triton busy until it cut them off.
    assert "Timeout 1:" not in site.log()[seen:]


def test_a_restart_that_crashes_goes_back_and_leaves_none_of_its_secrets(site):
    code = write_scale_model(site.models) / "1/model.py"
    code.write_text("import os; os._exit(1)\n" + code.read_text())
    wanted = replace(site.wanted, env={"TOKEN": "never-proven"})
    with pytest.raises(
        DeployError, match=r"(?s)(process crashed|did not start).*previous release serves again"
    ):
        site.deploy(wanted)
    assert site.ask("scale") == 2
    holders = f"grep -rlF -e {{}} {layout.ROOT} {layout.RUN} || true"
    assert site.sh(holders.format(site.wanted.gateway.api_key))
    assert not site.sh(holders.format("never-proven"))


@pytest.mark.exhaustive
def test_a_triton_that_fell_back_to_the_cpu_fails_the_proof(site):
    def break_cuda(line):
        """Until the way back. `nvidia-smi` goes on working."""
        if line == "Starting Triton and loading the models":
            site.sh("rm /dev/nvidia-uvm")
        elif line.startswith("Putting the previous"):
            site.sh("/usr/lib/nvidia/module")

    words = r"(?s)fell back to the CPU: CUDA driver version is insuff.*previous release serves"
    with pytest.raises(DeployError, match=words):
        site.deploy(replace(site.wanted, env={"RESTART": "1"}), report=break_cuda)
    assert site.ask("scale") == 2


@pytest.mark.exhaustive
def test_a_swap_that_only_refers_to_vllms_log_shows_the_engines_cause(site):
    folder = write_scale_model(site.models, "engine")
    said = ["Traceback (most recent call last):", '  File "core.py"', "ValueError: No room."]
    log = "".join(f"(EngineCore_DP0 pid=212) {line}\n" for line in said)
    blame = "raise RuntimeError('Engine core initialization failed. See root cause above.')"
    code = folder / "1/model.py"
    fail = f"print({log!r}, flush=True); {blame}; self.factor ="
    code.write_text(code.read_text().replace("self.factor =", fail))
    container = site.container()
    with pytest.raises(DeployError, match=r"engine failed with:\n  ValueError: No room"):
        site.deploy()
    assert site.container() == container


@pytest.mark.exhaustive
def test_only_the_end_of_a_models_own_process_counts_as_a_crash(site):
    code = write_scale_model(site.models, factor=7) / "1/model.py"
    forks = "if not os.fork():\n    os.fork()\n    os._exit(0)\nos.wait()\n"
    code.write_text(f"import os\n{forks}{code.read_text()}")
    site.deploy()
    site.sh(f"docker exec {layout.CONTAINER} sh -c 'sleep 0.1 &'")
    zombies = "ps -eo stat=,comm= | awk '/^Z/ { print $2 }'"
    wait_for(lambda: {"sleep", "triton_python_b"} <= set(site.sh(zombies).split()))
    # Its `curl` never finds Triton ready, and each pause moves its clock on by five seconds.
    script = templates.script("await-triton.sh", invocation=site.status().run, seconds=45)
    script = f"curl() {{ false; }}; sleep() {{ SECONDS=$((SECONDS + 5)); }}\n{script}"
    assert site.host.run(script, check=False).returncode == 4  # Too slow, and not crashed.


@pytest.mark.parametrize(
    ("damage", "repair", "words"),
    [
        ("cp -p {0} /tmp/was; printf 9 > {0}; touch -r /tmp/was {0}", None, "files of scale were"),
        ("mkdir {1}/2", "rmdir {1}/2", "files of scale were"),
        ("echo >> {2}/triton/*/env", "sed -i '$d' {2}/triton/*/env", "files of its service"),
        ("touch {3}", "rm {3}", "was interrupted"),
    ],
)
@pytest.mark.exhaustive
def test_drift_that_needs_a_restart_is_noticed(site, damage, repair, words):
    folder = f"{layout.MODELS}/live/scale"
    names = (f"{folder}/1/factor.txt", folder, layout.ROOT, layout.UNSETTLED)
    assert site.status().fault == ""
    site.sh(damage.format(*names))
    assert words in site.status().fault
    if repair:
        site.sh(repair.format(*names))
    else:
        site.deploy()
        assert (site.sh(f"cat {names[0]}"), site.ask("scale"), site.status().fault) == ("2", 2, "")


def test_other_drift_is_mended_while_triton_runs_on(site):
    container = site.container()
    site.sh(f"iptables -F OUTPUT; systemctl disable {layout.TRITON_UNIT}")
    site.sh(f"echo '# edited' >> {layout.RUN}/gateway/nginx.conf")
    assert len(site.status().blemishes) == 3
    site.deploy()
    assert (site.status().blemishes, site.container(), site.ask("scale")) == ([], container, 2)


@pytest.mark.exhaustive
def test_the_host_restarts_for_a_dead_model_but_not_under_a_deployment_nor_as_use(site):
    container, seen = site.container(), len(site.log())
    with connect(site.access) as remote, site.client() as client:
        remote.take_over()
        site.sh(KILL_MODELS)
        wait_for(lambda: "scale has died. Triton restarts when the update" in site.log()[seen:])
        assert (client.ready("scale"), site.container()) == (False, container)
        assert site.answer("scale") is None
        assert site.status().fault == "a model's process has died"
        touched = site.host.path(layout.ACTIVITY_FILE).stat().st_mtime
    with site.client() as client:
        wait_for(lambda: client.ready("scale"))
    counters = site.sh(f"curl -s {layout.METRICS_URL} | grep ^nv_inference_request_[sf]")
    assert {line.split()[-1] for line in counters.splitlines()} == {"0"}
    assert site.host.path(layout.ACTIVITY_FILE).stat().st_mtime == touched
    assert (site.ask("scale"), site.status().fault) == (2, "")
    assert "Exit timeout expired" not in site.log()[seen:]


@pytest.mark.exhaustive
def test_another_limit_on_requests_leaves_triton_running(site):
    container, large = site.container(), {"x": np.float32([1] * 1000)}
    door = replace(site.wanted.gateway, max_request_bytes=1024)
    site.deploy(replace(site.wanted, gateway=door))
    with site.client() as client, pytest.raises(InferenceError, match="maxRequestSize, 1024 bytes"):
        client.infer("scale", large)
    site.deploy()
    assert site.container() == container


@pytest.mark.exhaustive
def test_hub_weights_download_ahead_of_a_restart_and_a_refusal_prevents_it(site, tmp_path):
    def fetch(name):
        folder = write_scale_model(tmp_path / "other")
        (folder / "config.pbtxt").write_text('backend: "vllm"')
        (folder / "1/model.json").write_text(json.dumps({"model": name}))
        models = build_release(folder.parent).models
        fetch_weights(remote, models, image=layer, env={}, seconds=600, progress=progress)

    with connect(site.access) as remote:
        progress, contents = StepReporter(remote, silent), image.probe(remote, STANDARD.name)
        layer = image.with_requirements(remote, contents, ["huggingface_hub"], {}, progress)
        with pytest.raises(DeployError, match=r"refuses meta-llama/gated.*HF_TOKEN"):
            fetch("meta-llama/gated")
        fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    cached = site.sh(f"ls {layout.ROOT}/cache/huggingface/hub/*SmolLM2*/snapshots/*").split()
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(cached)


def test_a_rented_hosts_ufw_lets_clients_in(site):
    stand_in = 'echo "Status: active"; echo "$@" >> /tmp/ufw'
    site.sh(f"echo '{stand_in}' > /usr/sbin/ufw; chmod +x /usr/sbin/ufw")
    with connect(site.access) as remote:
        gateway.open_ufw(remote, 9000)
    assert site.sh("cat /tmp/ufw") == "status\nallow 9000:9002/tcp"


@pytest.mark.exhaustive
def test_images_that_no_kept_release_uses_are_pruned_and_the_users_own_are_not(site):
    site.sh(f"docker tag {STANDARD.name} mine:1")
    site.deploy(replace(site.wanted, image="mine:1"))
    tags = "docker images --format '{{.Repository}}:{{.Tag}}'"
    assert set(site.sh(tags).split()) == {STANDARD.name, "mine:1"}
    write_scale_model(site.models, factor=8)
    site.deploy(replace(site.wanted, image="mine:1"))
    assert site.sh(tags) == "mine:1"


@pytest.mark.exhaustive
def test_a_power_cut_during_an_update_brings_back_the_proven_release_and_key(site):
    write_scale_model(site.models, factor=9)
    rotated = replace(site.wanted, gateway=replace(site.wanted.gateway, api_key="new" * 20))

    def cut(line):
        if re.match(r"scale: .*9\.0", line):
            site.host.reboot()

    with pytest.raises(DeployError, match="was lost"):
        site.deploy(rotated, report=cut)
    assert wait_for(lambda: site.answer("scale")) == 2
    # What may not have reached the disk is verified again.
    lines = []
    site.deploy(report=lines.append)
    assert "Syncing scale" in "".join(lines) and site.ask("scale") == 9
