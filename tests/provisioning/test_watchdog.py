import json

import pytest

from provisioning import watchdog
from provisioning.connection import Access, connect
from provisioning.host_status import host_status
from tests.tritonup.guard.support import deploy
from tritonup.errors import DeployError
from tritonup.guard import bundle


def test_the_digest_follows_the_code_that_is_installed(monkeypatch):
    before = watchdog.digest()
    assert watchdog.digest() == before
    monkeypatch.setattr(bundle, "watchdog", lambda target: b"a later version")
    assert watchdog.digest() != before


@pytest.mark.integration
def test_a_bare_host_is_armed_only_with_a_token_that_works_and_only_root_can_read_it(rig):
    api, host = rig.digitalocean, rig.host(user="ubuntu")
    droplet_id, made = deploy(api, budget_usd=14)
    access = Access(
        host.address, user=host.user, key_file=host.key_file, known_hosts_file=host.known_hosts_file
    )
    config = host.path("/opt/tritonup-guard/config.json")

    def timer():
        asked = (
            "systemctl is-enabled tritonup-guard.timer; systemctl is-active tritonup-guard.timer"
        )
        return host.run(asked, check=False).stdout.split()

    def holders(token):
        search = "grep -rlsF -f - /etc /home /opt /root /run /tmp /var/lib /var/log"
        return host.run(search, input=token, check=False).stdout.split()

    with connect(access) as remote:

        def arm(token, droplet=droplet_id):
            deployment = made.identity.deployment_id
            watchdog.arm(
                remote, droplet_id=droplet, deployment_id=deployment, token=token, api_url=api.url
            )

        with pytest.raises(DeployError, match="lacks the tag"):
            arm(api.guard_token, api.add_droplet()["id"])
        assert "active" not in timer()

        arm(api.guard_token)
        arm(api.guard_token)
        assert timer() == ["enabled", "active"]
        assert host_status(access).armed
        assert holders(api.guard_token) == ["/opt/tritonup-guard/config.json"]
        assert (config.stat().st_uid, config.stat().st_mode & 0o777) == (0, 0o600)

        weak = api.new_token("droplet:read")
        with pytest.raises(DeployError, match="lacks the scope droplet:delete") as refusal:
            arm(weak)
        assert weak not in str(refusal.value)
        assert json.loads(config.read_text())["token"] == api.guard_token
        assert holders(weak) == []

        watchdog.disarm(remote)
        watchdog.disarm(remote)
    assert "active" not in timer()
    assert holders(api.guard_token) == []
    assert droplet_id in api.droplets
