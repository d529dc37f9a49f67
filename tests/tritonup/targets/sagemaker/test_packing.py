"""What tritonup adds to an archive, and when that updates an endpoint."""

import shutil
from types import SimpleNamespace

import pytest

from infra.sagemaker.providers import ArchivesProvider
from tests.support.triton import write_scale_model
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import packing
from tritonup.targets.sagemaker.images import choose_image

OWN = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton"


def image(name):
    settings = parse_settings({"target": "sagemaker", "image": name, "imageCuda": "12"})
    return choose_image(settings, "us-east-1")


@pytest.fixture
def release(tmp_path, monkeypatch):
    (tmp_path / "bundle").mkdir()
    monkeypatch.setattr(packing, "bundle", lambda *_: tmp_path / "bundle")  # pip is slow.
    return build_release(write_scale_model(tmp_path / "models").parent, [])


def archive(release, name):
    (only,) = packing.pack(release, image(name), silent, secrets=True).values()
    return only


def test_an_older_image_keeps_the_fingerprint_that_its_stacks_have_stored(release):
    same_id = SimpleNamespace(id="0" * 16, models=release.models)

    assert packing.fingerprint(same_id, image("25.04"), secrets=True) == "db99359ebbef8945"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("25.04", False), (f"{OWN}:25.07", False), (f"{OWN}:25.08", True), (f"{OWN}:latest", True)],
)
def test_an_image_that_may_not_run_activate_gets_a_virtual_environment(release, name, expected):
    programs = [file.path for file in archive(release, name).files if file.executable]

    assert programs == (["scale/_tritonup/bin/python3"] if expected else [])


@pytest.mark.parametrize("name", ["25.04", "25.09"])
def test_a_checkout_with_crlf_and_other_modes_gives_the_same_archive(
    release, name, tmp_path, monkeypatch
):
    def packed():
        fingerprint = packing.fingerprint(release, image(name), secrets=True)
        return fingerprint, archive(release, name).open().read()

    before = packed()
    copy = shutil.copytree(packing._CONTAINER, tmp_path / "container")
    for file in filter(lambda path: path.is_file(), copy.iterdir()):
        file.write_bytes(b"".join(line + b"\r\n" for line in file.read_bytes().splitlines()))
        file.chmod(file.stat().st_mode ^ 0o111)
    monkeypatch.setattr(packing, "_CONTAINER", copy)

    assert packed() == before


@pytest.mark.parametrize(("release_id", "told"), [("same", True), ("edited", False)])
def test_the_preview_says_when_only_tritonups_packing_has_changed(release_id, told, capsys):
    olds = {"release": "same", "image": {"uri": "one"}, "secrets": True, "fingerprint": "old"}
    news = olds | {"release": release_id, "fingerprint": "new"}

    assert ArchivesProvider().diff("bucket", olds, news).changes
    assert ("packs them differently" in capsys.readouterr().err) == told
