"""On a new host, packages, weights and the release's files travel while the image does."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from provisioning import host_claim, layout
from provisioning.branches import Branches
from provisioning.connection import connect
from provisioning.remote import HostUnreachableError
from tests.provisioning.served_host import CLAIM, ServedHost
from tests.provisioning.sources import write_engine_model
from tests.rig import hub
from tests.rig.certificates import HUB, PIP, REGISTRY
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError

pytestmark = pytest.mark.integration

WEIGHTS = "sentence-transformers/all-MiniLM-L6-v2"
DOWNLOADS = (
    "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -oE 'docker pul[l]|pip downloa[d]' || true"
)


class ReadyToLoadError(Exception):
    """These tests end there, since the models' load takes long and is tested elsewhere."""


@pytest.fixture(scope="module")
def host(rig):
    return rig.host(flavour="preinstalled", user="ubuntu")


@pytest.fixture
def site(rig, host, tmp_path):
    site, env = ServedHost(host, tmp_path), {"HF_TOKEN": hub.APPROVED_TOKEN}
    site.wanted = replace(site.wanted, env=env, secret_names=frozenset(env))
    rig.services.requests.clear()
    yield site
    rig.services.heal()
    rig.services.observer = None
    site.sh(f"bash {layout.UNINSTALL}")


def stop_at_the_load(line):
    if "Starting Triton" in line:
        raise ReadyToLoadError


def files_asked(rig):
    return Counter(path for name, path in rig.services.requests if name == PIP and ".whl" in path)


def test_a_failure_ends_the_other_branches_and_what_they_started(site):
    started = "[ -e /run/one ] && [ -e /run/other ]"
    with connect(site.access) as remote:
        host_claim.claim(remote, CLAIM)
        with (
            pytest.raises(DeployError, match=r"(?s)Could not fail.*the cause"),
            Branches(remote) as b,
        ):
            for name in ("one", "other"):
                script = f"trap 'rm /run/{name}' EXIT; touch /run/{name}; sleep 800"
                b.start(lambda script=script: b.remote.run(script, doing="wait", timeout=800))
            script = f"until {started}; do sleep 0.1; done; echo the cause; exit 1"
            b.start(lambda: b.remote.run(script, doing="fail"))
        with pytest.raises(DeployError, match="another step failed"):
            b.remote.run("touch /run/one", doing="begin")
        assert remote.run("ls /run/one /run/other", doing="look", check=False).stdout == ""
    wait_for(lambda: "sleep" not in site.sh("cat /proc/[0-9]*/comm || true").split())


@pytest.mark.exhaustive
def test_branches_take_turns_where_sshd_allows_few_sessions(site):
    limit = "/etc/ssh/sshd_config.d/few.conf"
    site.sh(f"echo MaxSessions 2 > {limit}; systemctl restart ssh")
    try:
        with connect(site.access) as remote:
            host_claim.claim(remote, CLAIM)
            with Branches(remote) as b:
                runs = [
                    b.start(lambda n=n: b.remote.run(f"sleep 0.3; echo {n}", doing="count"))
                    for n in range(8)
                ]
        assert [int(run.result().stdout) for run in runs] == list(range(8))
    finally:
        site.sh(f"rm {limit}; systemctl restart ssh")


def test_the_hubs_refusal_ends_a_pull_that_would_take_hours(rig, site):
    write_engine_model(site.models, "meta-llama/gated")
    rig.services.throttle(REGISTRY, 20_000)

    def pulling():
        return any("/blobs/" in path for _, path in rig.services.requests)

    rig.services.observer = lambda name, _: name != HUB or wait_for(pulling)
    with pytest.raises(DeployError, match=r"(?s)refuses meta-llama/gated.*serves nothing"):
        site.deploy()
    assert pulling()
    assert site.sh(DOWNLOADS) == "" and site.sh(f"ls {layout.RUN} | grep early || true") == ""


@pytest.mark.exhaustive
def test_all_else_arrives_before_the_image_once_and_outlasts_a_lost_link(rig, site):
    write_engine_model(site.models, WEIGHTS)
    (write_scale_model(site.models) / "requirements.txt").write_text("six\nnumpy\nflatbuffers")
    seen, lost = [], []

    def watch(name, path):
        if name == HUB and "safetensors" in path:
            seen.append(
                site.sh("cat /proc/[0-9]*/cmdline 2> /dev/null; systemctl show 'tritonup-*'")
            )

    def deploy():
        with pytest.raises(HostUnreachableError) as caught:
            site.deploy()
        lost.append(caught.value)

    rig.services.observer = watch
    rig.services.throttle(REGISTRY, 100_000)
    (first := threading.Thread(target=deploy)).start()
    arrived = f"ls {layout.HUB_CACHE}/*/snapshots/*/model.safetensors {layout.MODELS}/store/*.json"
    wait_for(lambda: not site.host.run(arrived, check=False).returncode)
    wait_for(lambda: any("/six-" in path for path in files_asked(rig)))
    wait_for(lambda: "pip download" not in site.sh(DOWNLOADS))
    assert site.sh("docker images --quiet") == ""
    with site.host.link_cut(reset=True):
        first.join()
    assert lost and seen and hub.APPROVED_TOKEN not in "".join(seen) + site.sh("journalctl")

    rig.services.heal()
    rig.services.fail(HUB, path="safetensors")
    before, lines = files_asked(rig), []
    with pytest.raises(ReadyToLoadError):
        site.deploy(report=lambda line: (lines.append(line), stop_at_the_load(line)))
    assert files_asked(rig) == before and "Syncing" not in "".join(lines)
    layer = site.sh("docker images --quiet tritonup-models")
    frozen = site.sh(f"docker run --rm --entrypoint pip {layer} freeze").split()
    # The head start has fetched NumPy 2, since it could not know the image's.
    assert any("/numpy-2" in path for path in before) and "numpy==1.26.4" in frozen
    assert "six==1.17.0" in frozen
    assert site.sh(f"docker run --rm --entrypoint find {layer} /root /run -type f -size +9k") == ""


@pytest.mark.exhaustive
def test_a_host_that_cannot_download_ahead_installs_in_the_image(rig, site):
    (write_scale_model(site.models) / "requirements.txt").write_text("six")
    rig.services.fail(PIP, status=404, times=2)
    site.deploy()
    assert site.ask("scale") == 2
    assert site.sh(f"docker exec {layout.CONTAINER} python3 -c 'import six; print(6)'") == "6"
    assert not site.host.path(layout.HEAD_START).exists()
