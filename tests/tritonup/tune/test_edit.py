from pathlib import Path

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.tritonup.backends.engine.support import write_model
from tritonup.repository import build_release
from tritonup.tune import TuneError
from tritonup.tune.edit import Edit, with_knobs
from tritonup.tune.knobs import Knobs

SERVED = ModelConfig(max_batch_size=8)
BEFORE = """\
max_batch_size: 8  # café
# dynamic_batching { preferred_batch_size: [ 1 ] }
dynamic_batching {
    max_queue_delay_microseconds: 100  # short
}
instance_group [ { kind: KIND_GPU } ]
"""
AFTER = """\
max_batch_size: 8  # café
# dynamic_batching { preferred_batch_size: [ 1 ] }
dynamic_batching {
    max_queue_delay_microseconds: 5000  # short
    preferred_batch_size: [ 4 ]
}
instance_group [ { kind: KIND_GPU, count: 2 } ]
"""
BATCHING = [
    "",
    "dynamic_batching {}",
    "dynamic_batching: < preferred_batch_size: 2 preferred_batch_size: 4; >",
    "dynamic_batching {\n  preferred_batch_size: [2,\n 4], # }\n max_queue_delay_microseconds:7}",
    "dynamic_batching { # none\n}",
    "dynamic_batching {\n\tdefault_queue_policy { max_queue_size: 3 } }",
]
GROUPS = [
    "",
    "instance_group { count: 0x3 }",
    "instance_group: [\n {\n  rate_limiter { resources [{ name: 'count' count: 9 }] }\n }\n]",
    "instance_group [{kind: KIND_GPU, gpus: [0, 1],}]",
]
OTHERS = [
    "",
    "# instance_group { count: 5 } 'max_batch_size: 1",
    'parameters { key: "dynamic_batching {" value { string_value: "# \\" count: 1" } }',
]


@given(
    parts=st.tuples(
        st.sampled_from(["max_batch_size: 8", "max_batch_size :8,", ""]),
        *map(st.sampled_from, (BATCHING, GROUPS, OTHERS)),
    ).flatmap(st.permutations),
    knobs=st.builds(Knobs, *map(st.sampled_from, ([1, 4, 8, 32], [0, 7, 900], [1, 3]))),
)
def test_any_layout_gets_the_settings_and_keeps_all_else(parts, knobs):
    old = "\n".join(parts)
    new = with_knobs(old, SERVED, knobs, Path("config.pbtxt"))
    before, after = (text_format.Parse(t.replace(";", ""), ModelConfig()) for t in (old, new))
    after.max_batch_size = after.max_batch_size or 8
    assert Knobs.of(after) == knobs
    assert after.max_batch_size == max(8, knobs.batch_size)
    assert new.count("#") == old.count("#")
    assert after.parameters == before.parameters
    assert (
        after.dynamic_batching.default_queue_policy == before.dynamic_batching.default_queue_policy
    )
    for one, other in zip(before.instance_group, after.instance_group, strict=False):
        one.count = other.count
        assert one == other


@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")],
)
def test_writing_keeps_comments_encoding_line_ends_mode_and_links(tmp_path, encoding, end):
    real, link = tmp_path / "real", tmp_path / "config.pbtxt"
    real.write_bytes(BEFORE.replace("\n", end).encode(encoding))
    real.chmod(0o640)
    link.symlink_to(real)
    Edit.of(link, SERVED, Knobs(4, 5000, 2)).write()
    assert real.read_bytes() == AFTER.replace("\n", end).encode(encoding)
    assert real.stat().st_mode & 0o777 == 0o640
    assert link.is_symlink()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be", "utf-32-le"])
def test_writing_keeps_the_byte_order(tmp_path, encoding):
    (path := tmp_path / "config.pbtxt").write_bytes(f"\ufeff{BEFORE}".encode(encoding))
    Edit.of(path, SERVED, Knobs(4, 5000, 2)).write()
    assert path.read_bytes() == f"\ufeff{AFTER}".encode(encoding)


def test_a_model_without_a_config_gets_one(tmp_path):
    Edit.of(tmp_path / "config.pbtxt", SERVED, Knobs(8, 0, 2)).write()
    written = (tmp_path / "config.pbtxt").read_text()
    assert written == "dynamic_batching { }\ninstance_group [ { count: 2 } ]\n"


@pytest.mark.parametrize(
    ("text", "advice"),
    [("dynamic_batching {", "tritonup check"), ("instance_group [{}, {}]", "by hand: batch 8")],
)
def test_a_file_that_cannot_be_edited_is_refused(text, advice):
    with pytest.raises(TuneError, match=advice):
        with_knobs(text, SERVED, Knobs(8, 0, 4), Path("config.pbtxt"))


@pytest.mark.parametrize("knobs", [Knobs(256, 0, 1), Knobs(32, 0, 1), Knobs(256, 0, 2)])
def test_an_engine_model_is_released_with_the_tuned_settings_on_either_device(tmp_path, knobs):
    folder = write_model(tmp_path, "m", "embedding", "a/b", instances=None, parameters=10**6)
    Edit.of(folder / "config.pbtxt", build_release(tmp_path)["m"].config, knobs).write()
    model = build_release(tmp_path)["m"]
    assert Knobs.of(model.config) == Knobs.of(model.on_cpu().config) == knobs
