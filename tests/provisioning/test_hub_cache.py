"""The program that reads and pins Hugging Face's cache on a host, here on folders of our own."""

from types import SimpleNamespace

import pytest
from huggingface_hub import try_to_load_from_cache

from provisioning import templates
from provisioning.pins import Pins
from tritonup.errors import DeployError

OLD, NEW, FOLDER = "1" * 40, "2" * 40, "models--org--name"


def program(root):
    names = {}
    places = {"ROOT": root, "HUB_CACHE": root / "cache/hub", "HEAD_START": root / "early"}
    exec(templates.render("hub_cache.py", **places), names)
    return SimpleNamespace(**names)


def download(hub, commit, path="1_Pooling/config.json"):
    blob, link = hub / FOLDER / "blobs" / f"of{commit}", hub / FOLDER / "snapshots" / commit / path
    for file in (blob, link, hub / FOLDER / "refs/main"):
        file.parent.mkdir(parents=True, exist_ok=True)
    blob.write_text(commit)
    link.symlink_to(blob)
    (hub / FOLDER / "refs/main").write_text(commit)


def test_a_pin_turns_a_branch_back_and_names_what_must_be_downloaded(tmp_path):
    first, second = program(tmp_path / "first"), program(tmp_path / "second")
    download(first.HUB, OLD)
    download(second.HUB, NEW)
    pinned = first.listing()

    assert second.pin(pinned) == [[FOLDER, OLD, "1_Pooling/config.json"]]
    (second.HUB / FOLDER / "blobs" / f"of{OLD}").write_text(OLD)
    assert second.pin(pinned) == []
    found = try_to_load_from_cache("org/name", "1_Pooling/config.json", cache_dir=second.HUB)
    assert (tmp_path / found).read_text() == OLD


@pytest.mark.parametrize("linked", ["refs/main", "refs", ""])
def test_a_models_link_out_of_the_cache_is_neither_read_nor_written_through(tmp_path, linked):
    host, outside = program(tmp_path), tmp_path / "outside"
    download(host.HUB, OLD)
    pinned = host.listing()
    download(outside, NEW)
    (host.HUB / FOLDER / linked).rename(tmp_path / "moved")
    (host.HUB / FOLDER / linked).symlink_to(outside / FOLDER / linked)

    assert NEW not in str(host.listing())
    if linked == "refs/main":
        host.pin(pinned)
    else:
        with pytest.raises(SystemExit, match="leads out of the cache"):
            host.pin(pinned)
    assert (outside / FOLDER / "refs/main").read_text() == NEW


def test_pins_of_another_image_are_refused():
    stored = {"image": "triton:1@sha256:0", "models": None, "front": None, "hub": {}}
    assert Pins.of(stored, image="triton:1").image == "triton:1@sha256:0"
    with pytest.raises(DeployError, match=r"proven on triton:1@sha256:0, and not on triton:2"):
        Pins.of(stored, image="triton:2")
