"""A release that was proven on one host comes up on the next: from its pins, and from a volume."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from provisioning import layout
from provisioning.connection import connect
from provisioning.pins import read_pins
from tests.provisioning.served_host import ServedHost
from tests.provisioning.sources import REPOSITORY, Sources, write_model
from tests.rig import hub
from tests.rig.certificates import APT, HUB, PIP, REGISTRY
from tests.rig.disks import Disk
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.images import STANDARD

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

TAG = STANDARD.name.rpartition(":")[2]
SECRETS = {"HF_TOKEN": hub.APPROVED_TOKEN}


class Site(ServedHost):
    def __init__(self, rig, models, *, disk=None, pins=None, front=False, flavour="preinstalled"):
        super().__init__(rig.host(flavour=flavour, disks=[disk] if disk else []), models)
        self.wanted = replace(
            self.wanted,
            rented=True,
            env=SECRETS,
            secret_names=frozenset(SECRETS),
            pins=pins,
            cache_device=disk.path if disk else "",
            front=Companion({}) if front else None,
            gateway=replace(self.wanted.gateway, front=front),
        )

    def up(self):
        lines = []
        self.deploy(report=lines.append)
        return "\n".join(lines)

    def pins(self):
        with connect(self.access) as remote:
            return json.loads(json.dumps(read_pins(remote)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.host.destroy()


@pytest.fixture(scope="module")
def proof(rig, tmp_path_factory):
    """The first host is deleted. Since then the tag, the index and the branch have all moved."""
    models = tmp_path_factory.mktemp("models")
    write_model(models)
    with pytest.MonkeyPatch.context() as patch, Disk("proven") as disk:
        sources = Sources(rig, tmp_path_factory.mktemp("sources"), patch)
        sources.publish(1)
        with Site(rig, models, disk=disk, front=True, flavour="bare") as site:
            assert "Warning" not in site.up()
            pins = site.pins()
            site.wanted = replace(site.wanted, pins=pins)
            rig.services.requests.clear()
            again = site.up(), list(rig.services.requests), site.ask("scale"), site.pins()
            secrets = hub.APPROVED_TOKEN, site.wanted.gateway.api_key
            leaks = site.host.run(
                f"grep -rlF -e {secrets[0]} -e {secrets[1]} {layout.VOLUME}", check=False
            )
            at_home = site.sh(f"grep -rlF {secrets[0]} /var/lib/docker {layout.ROOT}/cache")
        sources.publish(2)
        rig.services.move_tag(TAG, f"{TAG}.1")
        yield SimpleNamespace(
            models=models,
            disk=disk,
            sources=sources,
            pins=pins,
            again=again,
            leaks=leaks,
            at_home=at_home,
        )


@pytest.fixture(autouse=True)
def healed(rig):
    rig.services.heal()
    rig.services.requests.clear()


def test_pins_name_the_digest_the_versions_and_the_commit_and_no_secret(proof):
    assert proof.pins["image"].startswith(f"{STANDARD.name}@sha256:")
    assert proof.pins["models"]["packages"]["tens"] == ["1.0", ""]
    assert "numpy" not in proof.pins["models"]["packages"]
    assert "aiohttp" in proof.pins["front"]["packages"]
    assert proof.pins["hub"]["models--private--factor"]["refs"] == {"main": "1" * 40}
    assert hub.APPROVED_TOKEN not in json.dumps(proof.pins)


def test_the_proving_host_takes_its_own_pins_without_a_download(proof):
    said, requests, answer, pins = proof.again
    assert (requests, answer, pins) == ([], 11, proof.pins)
    assert "Installing" not in said and "Copied" not in said


def test_a_token_that_a_model_prints_and_saves_does_not_reach_the_volume(proof):
    assert all(place in proof.at_home for place in ("-json.log", ".netrc", "huggingface/token"))
    assert (proof.leaks.returncode, proof.leaks.stdout) == (1, "")


def test_a_new_host_serves_what_was_pinned_after_every_source_has_moved(rig, proof):
    with Site(rig, proof.models, pins=proof.pins, front=True) as site:
        site.up()
        pins = site.pins()
        assert site.ask("scale") == 11
        for key in ("models", "front"):  # Each build has an id of its own.
            pins[key]["id"] = proof.pins[key]["id"]
        assert pins == proof.pins

        site.wanted = replace(site.wanted, pins=None, front=None)
        site.up()
        assert site.ask("scale") == 22 and site.pins()["image"] != proof.pins["image"]


def test_a_pin_that_cannot_be_met_is_an_error_and_never_a_newer_version(rig, proof):
    pins = json.loads(json.dumps(proof.pins))
    pins["models"]["packages"]["tens"][1] = "the-commit-of-a-branch"
    with Site(rig, proof.models, pins=pins) as site:
        with pytest.raises(DeployError, match="no longer gets the `tens` with which"):
            site.up()
        rig.services.fail(HUB, status=404)
        site.sh(f"rm -rf {layout.HUB_CACHE} {layout.HEAD_START}")
        site.wanted = replace(site.wanted, pins=proof.pins)
        with pytest.raises(DeployError, match=REPOSITORY):
            site.up()
        assert site.container() == ""


def test_a_bare_host_with_the_volume_downloads_nothing_also_after_a_reboot(rig, proof):
    proof.sources.cut_off()
    options = {"disk": proof.disk, "pins": proof.pins, "front": True, "flavour": "bare"}
    with Site(rig, proof.models, **options) as site:
        said = site.up()
        assert site.ask("scale") == 11 and rig.services.requests == []
        assert "Warning" not in said and "Copied" not in said
        write = f"docker exec {layout.CONTAINER} touch /root/.cache/volume/new"
        assert "Read-only" in site.host.run(write, check=False).stderr

        site.host.reboot()
        assert wait_for(lambda: site.answer("scale")) == 11
        site.sh(f"bash {layout.UNINSTALL}")
        assert site.sh(f"docker images --quiet; ls -d {layout.ROOT} || true") == ""


def test_a_volume_survives_a_cut_copy_and_a_new_release_replaces_what_it_holds(
    rig, proof, tmp_path
):
    def held(site):
        return site.sh(f"cd {layout.KEPT}; find layers weights drafts -mindepth 1 -maxdepth 1")

    def downloaded():
        asked = [name for name, _ in rig.services.requests]
        rig.services.requests.clear()
        return set(asked)

    with Disk("cut") as disk:
        with Site(rig, proof.models, disk=disk, pins=proof.pins) as site:
            # The host is deleted when the second layer has been copied in part.
            cp = '#!/bin/sh\n/usr/bin/cp "$@"\n[ ! -e "$4/opt/tritonserver" ] || { rm -r "$4/opt"; '
            cp += f"sync -f {layout.KEPT}; touch /cut; kill -9 $PPID; }}"
            site.host.run("cat > /usr/local/bin/cp; chmod +x /usr/local/bin/cp", input=cp)
            assert "Warning: Could not fill the cache" in site.up()
            assert site.host.path("/cut").exists() and "drafts/" in held(site)
        with Site(rig, proof.models, disk=disk, pins=proof.pins) as site:
            assert "Warning" not in site.up() and site.ask("scale") == 11
            before = set(held(site).split())
        assert len(before) == 4 and "weights/models--private--factor" in before

        write_scale_model(tmp_path)
        downloaded()
        with Site(rig, tmp_path, disk=disk) as site:
            assert "Warning" not in site.up() and site.ask("scale") == 2
            after = set(held(site).split())
        assert len(after) == 2 and after < before and not downloaded() & {PIP, HUB, APT}


def test_a_full_volume_or_none_costs_only_a_warning(rig, tmp_path):
    write_scale_model(tmp_path)
    with Disk("small", megabytes=200) as disk, Site(rig, tmp_path, disk=disk) as site:
        assert "Warning: The cache's volume has no room" in site.up()
        site.host.destroy()
        with Site(rig, tmp_path, disk=disk) as second:
            assert "Pulling" in second.up() and second.ask("scale") == 2
    with Site(rig, tmp_path) as site:
        site.wanted = replace(site.wanted, cache_device="/dev/disk/by-id/scsi-0DO_Volume_gone")
        assert "Volume_gone is not attached" in site.up() and site.ask("scale") == 2


def test_a_volume_that_breaks_a_proven_release_is_started_afresh(rig, tmp_path):
    write_scale_model(tmp_path)
    with Disk("spoilt") as disk:
        with Site(rig, tmp_path, disk=disk) as site:
            site.up()
            pins = site.pins()
            site.sh(f"truncate --size 100 {layout.KEPT}/layers/*/diff/opt/*/bin/tritonserver")
            site.sh("sync")
        with Site(rig, tmp_path, disk=disk, pins=pins) as site, pytest.raises(DeployError):
            site.up()
        rig.services.requests.clear()
        with Site(rig, tmp_path, disk=disk, pins=pins) as site:
            assert "Copied" in site.up() and site.ask("scale") == 2
        assert REGISTRY in dict(rig.services.requests)
