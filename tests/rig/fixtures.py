"""The rig as pytest fixtures."""

import pytest


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Test hosts and all that they talk to, shared by the tests of one file."""
    from tests.rig.rig import Rig, unavailable

    if reason := unavailable():
        pytest.skip(reason)
    with Rig(tmp_path_factory.mktemp("rig")) as started:
        yield started


@pytest.fixture
def digitalocean():
    """The stand-in API on loopback. Its droplets boot no host, so it needs no root."""
    from tests.rig.digitalocean.api import DigitalOcean

    with DigitalOcean() as api:
        yield api
