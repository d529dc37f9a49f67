import hashlib
import os
import tracemalloc

import pytest

from tests.tritonup.check.support.build import python_model, write
from tritonup.repository import build_release, hashes

SIZE = 8 * 2**20


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "cache_dir", lambda: write(tmp_path / "cache", {"./": None}))
    write(tmp_path / "models", python_model() | {"m/1/weights": bytes(SIZE)})
    return tmp_path / "models/m/1/weights"


def digest(weights):
    files = build_release(weights.parents[2])["m"].files
    return next(file.sha256 for file in files if file.path == "1/weights")


def test_hashing_does_not_hold_a_file_in_memory(weights):
    tracemalloc.start()
    found = digest(weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == hashlib.sha256(bytes(SIZE)).hexdigest()
    assert peak < SIZE / 4


def test_an_unchanged_file_is_not_read_again(weights, monkeypatch):
    first = digest(weights)
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("It was read again."))
    assert digest(weights) == first


def test_a_change_is_seen_although_size_and_modification_time_stay(weights):
    first, before = digest(weights), weights.stat()
    with weights.open("r+b") as stream:
        stream.write(b"x")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest(weights) != first


@pytest.mark.parametrize("junk", ["", "[]", '{"a": 1}'])
def test_a_damaged_cache_is_ignored(weights, tmp_path, junk):
    first = digest(weights)
    (record,) = (tmp_path / "cache/hashes").iterdir()
    record.write_text(junk)
    assert digest(weights) == first


def test_a_cache_that_cannot_be_written_is_no_failure(weights, tmp_path):
    write(tmp_path / "cache", {"hashes": "a file in the folder's place"})
    assert digest(weights) == hashlib.sha256(bytes(SIZE)).hexdigest()
