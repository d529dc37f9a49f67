import gzip
import io
import os
import random
import subprocess
import tarfile
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.triton import write_scale_model
from tritonup.archive import Archive
from tritonup.errors import RepositoryError
from tritonup.repository import build_release
from tritonup.repository.files import ModelFile


def archive_of(repository):
    return Archive.of_models(build_release(repository).models)


def unpacked(archive):
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(archive.open().read()))) as tar:
        assert all(member.isreg() for member in tar)
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_the_same_content_gives_the_same_bytes_wherever_and_whenever_it_was_written(tmp_path):
    one, other = write_scale_model(tmp_path / "a"), write_scale_model(tmp_path / "b" / "deeper")
    os.utime(other / "1/model.py", (1, 1))
    (other / "1/model.py").chmod(0o600)
    (other / ".DS_Store").write_text("litter")

    first, second = archive_of(one.parent), archive_of(other.parent)

    assert (first.digest, first.open().read()) == (second.digest, second.open().read())
    assert archive_of(write_scale_model(tmp_path / "c", factor=3).parent).digest != first.digest


def test_links_become_regular_files_in_a_repository_without_a_wrapper(tmp_path):
    model = write_scale_model(tmp_path / "models")
    (tmp_path / "weights").write_bytes(b"weights")
    (model / "1/linked").symlink_to(tmp_path / "weights")
    os.link(tmp_path / "weights", model / "1/hard")

    files = unpacked(archive_of(model.parent))

    assert files["scale/1/linked"] == files["scale/1/hard"] == b"weights"
    assert "scale/config.pbtxt" in files


def test_gnu_tar_unpacks_it_with_an_ensembles_version_folder_and_the_modes(tmp_path):
    model = write_scale_model(tmp_path / "models")
    (model / "1/tool").write_text("#!/bin/sh\n")
    (model / "1/tool").chmod(0o700)
    (tmp_path / "models/pipeline").mkdir()
    (tmp_path / "models/pipeline/config.pbtxt").write_text(
        (model / "config.pbtxt").read_text().replace('backend: "python"', 'platform: "ensemble"')
        + 'ensemble_scheduling { step { model_name: "scale" model_version: -1 '
        'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }'
    )
    content = archive_of(model.parent).open().read()

    subprocess.run(["tar", "-xz"], input=content, cwd=tmp_path, check=True, timeout=60)

    assert (tmp_path / "pipeline/1").is_dir()
    assert os.access(tmp_path / "scale/1/tool", os.X_OK)


names = st.text(st.characters(exclude_characters="/\0", codec="utf-8"), min_size=1, max_size=150)


@given(st.dictionaries(names, st.binary(max_size=1500), max_size=4))
def test_any_names_and_contents_come_back(files):
    archive = Archive(tuple(ModelFile.of_bytes(name, data) for name, data in files.items()))

    assert unpacked(archive) == files


def test_text_shrinks_and_weights_hardly_grow():
    text, weights = b"import torch\n" * 300_000, random.Random(0).randbytes(3_000_000)
    archive = Archive((ModelFile.of_bytes("a", text), ModelFile.of_bytes("b", weights)))

    assert len(weights) < len(archive.open().read()) < len(weights) + len(text) / 20
    assert unpacked(archive) == {"a": text, "b": weights}


def test_a_large_file_is_never_held_in_memory(tmp_path):
    with (write_scale_model(tmp_path) / "1/weights").open("wb") as file:
        file.truncate(40 << 20)
    stream = archive_of(tmp_path).open()

    tracemalloc.start()
    while stream.read(1 << 16):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 10 << 20


def test_a_file_that_changed_since_it_was_hashed_is_refused(tmp_path):
    model = write_scale_model(tmp_path)
    archive = archive_of(tmp_path)
    (model / "1/factor.txt").write_text("7")

    with pytest.raises(RepositoryError, match=r"factor\.txt changed during the update"):
        archive.open().read()
