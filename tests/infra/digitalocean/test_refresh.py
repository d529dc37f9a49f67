"""What a refresh says of a host that does not answer."""

import socket

import pytest

from infra.digitalocean.resources import DropletGuardProvider
from infra.host_resources import ServerProvider
from provisioning.credentials import new_key_pair

# A warning of Python's would be one more line in the output of `up`.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def props(digitalocean):
    key = new_key_pair()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        access = {"address": "127.0.0.1", "port": closed.getsockname()[1]}
        yield {
            "address": "127.0.0.1",
            "access": access | {"privateKey": key.private, "hostKeys": [key.public]},
            "account": {"token": digitalocean.token, "apiEndpoint": digitalocean.url},
            "rented": True,
        }


def refresh(droplet_id, props):
    for provider in (DropletGuardProvider(), ServerProvider()):
        assert provider.read(str(droplet_id), props).outs == props


@pytest.mark.parametrize("guard_token", ["", "t"])
def test_a_silent_droplet_gets_one_warning_and_a_deleted_one_none(
    digitalocean, props, guard_token, capsys
):
    number = digitalocean.add_droplet()["id"]
    refresh(number, props | {"guardToken": guard_token})
    [warning] = capsys.readouterr().err.splitlines()
    assert warning.startswith(f"Warning: droplet {number} does not answer over SSH")

    del digitalocean.droplets[number]
    refresh(number, props | {"guardToken": guard_token})
    assert capsys.readouterr().err == ""


def test_the_users_own_host_gets_the_warning_from_its_server(props, capsys):
    ServerProvider().read("id", props | {"rented": False})
    assert capsys.readouterr().err.startswith("Warning: 127.0.0.1 does not answer over SSH")
