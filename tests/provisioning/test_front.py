"""The OpenAI front on a host, below Pulumi. The tests share one host."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from provisioning import host_claim, layout, record
from provisioning.connection import connect
from provisioning.remote import SupersededError
from tests.provisioning.served_host import CLAIM, ServedHost
from tests.support.front import ALIAS, Caller, write_embedder
from tests.support.triton import wait_for
from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.openai import shipping

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

TOKEN = "hf_only_for_this_test"
HEALTH = f"curl --silent --max-time 5 --output /dev/null http://{{}}:{layout.FRONT_PORT}/health"


class Site(ServedHost):
    def __init__(self, host, models):
        super().__init__(host, models)
        env = {"HF_TOKEN": TOKEN, "OTHER": "for the models"}
        self.plain = replace(self.wanted, env=env, secret_names=frozenset(env))
        self.wanted = self.fronting("old")
        door = self.wanted.gateway
        self.caller = Caller(f"{door.urls()['httpUrl']}/v1", door.api_key, door.ca_cert)

    def fronting(self, model):
        door = replace(self.plain.gateway, front=True)
        return replace(self.plain, gateway=door, front=Companion({ALIAS: model}))

    def fronts(self):
        return self.sh(f"docker ps --quiet --filter name={layout.FRONT}").split()

    def only_front(self):
        wait_for(lambda: len(self.fronts()) == 1)
        return self.fronts()[0]

    def sound(self):
        found = self.status()
        return not (found.fault or found.blemishes)


@pytest.fixture(scope="module")
def shared(rig, tmp_path_factory):
    return Site(rig.host(flavour="preinstalled", user="ubuntu"), tmp_path_factory.mktemp("m"))


@pytest.fixture
def site(shared, tmp_path):
    shared.models = tmp_path / "models"
    write_embedder(shared.models, "old", 1)
    shared.ensure_deployed()
    return shared


def ship(monkeypatch, line):
    """As a newer tritonup would."""
    files = shipping.files()
    files["tritonup/errors.py"] += f"{line}\n".encode()
    monkeypatch.setattr(shipping, "files", lambda: files)


def test_only_the_gateway_reaches_it_and_it_has_only_the_secrets_that_it_needs(site):
    assert site.caller.mark() == 1
    door = site.wanted.gateway
    keyless = Caller(site.caller.base_url, None, door.ca_cert)
    assert keyless.post("embeddings", model=ALIAS, input="a").status_code == 401
    assert not site.host.accepts(layout.FRONT_PORT)
    site.sh(HEALTH.format("127.0.0.1"))
    for command in (
        f"runuser -u ubuntu -- {HEALTH.format('127.0.0.1')}",
        f"runuser -u ubuntu -- {HEALTH.format('0.0.0.0')}",
        HEALTH.format(site.host.address),
    ):
        assert site.host.run(command, check=False).returncode == 7  # Refused.

    front = site.only_front()
    variables = site.sh(f"docker exec {front} cat /proc/1/environ")
    assert f"HF_TOKEN={TOKEN}" in variables and "OTHER" not in variables
    visible = site.sh(f"docker inspect {front}; ps axww; journalctl --no-pager")
    assert "tritonup.openai" in visible and TOKEN not in visible
    assert "old" in site.sh(f"cat {layout.FRONT_USAGE_LOG}")


def test_an_update_and_an_upgrade_of_the_front_drop_no_request(site, monkeypatch):
    triton, front = site.container(), site.only_front()
    with site.caller.under_load() as traffic, ThreadPoolExecutor(1) as pool:
        (site.models / "old").rename(site.models / "new")
        write_embedder(site.models, "new", 2)
        site.deploy(site.fronting("new"))
        assert (site.caller.mark(), site.fronts()) == (2, [front])

        slow = pool.submit(site.caller.mark, text="wait 20")
        ship(monkeypatch, "# Newer.")
        site.deploy(site.fronting("new"))
        assert slow.result() == 2
        assert site.only_front() != front
    assert (traffic.failures, set(traffic.answers)) == ([], {1, 2})
    assert site.container() == triton and site.sound()


def test_a_front_that_fails_or_is_not_committed_leaves_the_proven_one(site, monkeypatch):
    front = site.only_front()
    write_embedder(site.models, "new", 2)
    with site.caller.under_load() as traffic, monkeypatch.context() as patch:
        ship(patch, "1 / 0")
        with pytest.raises(DeployError, match=r"(?s)did not start.*ZeroDivision.*serves again"):
            site.deploy(site.fronting("new"))
    assert (traffic.failures, site.caller.mark(), site.only_front()) == ([], 1, front)
    assert site.sound()

    def vanish(*_):
        raise SupersededError("The deploying computer has left.")

    ship(monkeypatch, "# Newer.")
    monkeypatch.setattr(record, "commit", vanish)
    with pytest.raises(SupersededError):
        site.deploy(site.fronting("new"))
    wait_for(site.sound)
    wait_for(site.caller.answers)
    assert (site.caller.mark(), site.only_front()) == (1, front)


def test_it_survives_a_crash_and_a_reboot_and_a_deployment_mends_it(site):
    front, triton = site.only_front(), site.container()
    site.sh(f"docker kill {front}")
    wait_for(lambda: site.fronts() not in ([], [front]) and site.caller.answers())

    site.sh(f"systemctl stop '{layout.FRONT}@*'; iptables --flush INPUT")
    site.sh(f"echo '1 / 0' | tee -a {layout.FRONT_VERSIONS}/*/tritonup/errors.py")
    assert site.status().blemishes == ["the OpenAI front is down or was edited"]
    site.deploy()
    assert (site.caller.mark(), site.container(), site.sound()) == (1, triton, True)

    site.host.reboot()
    wait_for(site.caller.answers)
    assert site.sound()


def test_it_is_turned_off_and_on_while_triton_runs_on_and_leaves_with_the_rest(site):
    triton = site.container()
    site.deploy(site.plain)
    assert site.caller.post("embeddings", model=ALIAS, input="a").status_code == 404
    wait_for(lambda: site.fronts() == [])
    assert not site.host.path(layout.FRONT_VERSIONS).exists() and site.sound()

    site.deploy()
    assert (site.caller.mark(), site.container()) == (1, triton)

    with connect(site.access) as remote:
        host_claim.vacate(remote, CLAIM.token)
    site.deployed = None
    left = site.sh("docker ps -a; docker images; iptables -S; find /etc/systemd/system /var/lib/*")
    lines = [line for line in left.splitlines() if "/var/lib/docker/" not in line]
    assert [line for line in lines if "tritonup" in line or str(layout.FRONT_PORT) in line] == []
