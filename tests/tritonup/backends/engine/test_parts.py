"""The engine's parts that need no torch."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.backends.engine.support import write_model
from tritonup.backends.served.engine.download import wanted_files
from tritonup.backends.served.engine.pipeline import BadInput, Item, Pipeline, Row, runs
from tritonup.backends.served.engine.settings import BadSetting, Settings, parse
from tritonup.backends.served.engine.stages import read_stages
from tritonup.repository import build_release

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)
GOOD = {"task": "embedding", "model": "a/b"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"revison": "x"}, "Did you mean `revision`?"),
        ({"task": "embeddings"}, "Did you mean `embedding`?"),
        ({"precision": "int4"}, "Choose from auto, float32"),
        ({"model": None}, "has no `model`"),
        ({"max_length": "128"}, "whole number"),
        ({"max_length": True}, "whole number"),
        ({"trust_remote_code": "false"}, "true or false"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(change, message):
    with pytest.raises(BadSetting) as refusal:
        parse(GOOD | change)
    assert message in str(refusal.value)


@given(st.dictionaries(st.sampled_from(list(Settings.__annotations__)), JSON, max_size=2))
def test_any_json_is_either_refused_or_kept_as_written(change):
    try:
        settings = parse(GOOD | change)
    except BadSetting as refusal:
        assert refusal.cause and refusal.fix
    else:
        assert all(value in (None, getattr(settings, key)) for key, value in change.items())


def stages(*kinds, **files):
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    named = {f"{kind}/config.json": content for kind, content in files.items()}
    return read_stages(({"modules.json": listed, "Pooling/config.json": {}} | named).get)


@pytest.mark.parametrize(
    ("kinds", "files", "reason"),
    [
        (["StaticEmbedding"], {}, "first stage is StaticEmbedding"),
        (["Transformer", "SpladePooling"], {}, "number 2 is SpladePooling"),
        (["Transformer", "Dense"], {}, "number 2 is Dense"),
        (["Transformer", "Pooling"], {"Pooling": {"pooling_mode": "median"}}, "pooling is median"),
        (["Transformer", "Pooling", "Dense"], {"Dense": {"activation_function": "a.B"}}, "a.B"),
        (["Transformer", "Pooling", "Dense"], {}, "not in a form"),
    ],
)
def test_stages_that_the_engine_would_not_follow_are_refused(kinds, files, reason):
    with pytest.raises(ValueError, match=reason):
        stages(*kinds, **files)


def test_the_width_follows_the_pooling_and_the_last_dense_stage():
    both = {"pooling_mode": ["cls", "max"]}
    assert stages("Transformer", "Pooling", "Normalize", Pooling=both).width(10) == 20
    assert stages("Transformer", "Pooling", "Dense", Dense={"out_features": 7}).width(10) == 7


@given(JSON, JSON)
def test_files_of_any_shape_are_read_or_refused(modules, other):
    try:
        found = read_stages(lambda name: modules if name == "modules.json" else other)
    except ValueError as refusal:
        assert "tritonup" in str(refusal)
    else:
        assert found.pooling


def test_only_one_form_of_the_weights_is_wanted():
    small = ["config.json", "vocab.txt", "1_Pooling/config.json", "2_Dense/pytorch_model.bin"]
    others = ["onnx/model.onnx", "onnx/config.json", "tf_model.h5", "pytorch_model.bin"]
    assert wanted_files([*small, *others, "model.safetensors"]) == [*small, "model.safetensors"]
    assert wanted_files([*small, *others]) == [*small, "pytorch_model.bin"]


@given(st.lists(st.integers(1, 50)).map(sorted), st.integers(1, 200), st.integers(0, 60))
def test_runs_cover_the_sizes_within_their_budget_and_padding(sizes, budget, padding):
    parts = [sizes[part] for part in runs(sizes, budget, padding)]
    assert [size for part in parts for size in part] == sizes
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        assert sum(part) <= budget or len(part) == 1
        assert part[-1] * len(part) - sum(part) <= padding
        if following:  # It could not have taken one more.
            longer = [*part, following[0]]
            assert sum(longer) > budget or longer[-1] * len(longer) - sum(longer) > padding


class Lengths:
    """Answers with each text's length. `?` fails to prepare, and `!` to compute."""

    chunk_bytes, budget, padding = 12, 10, 2

    def __init__(self):
        self.preparers, self.passes = set(), []

    def prepare(self, rows):
        self.preparers.add(threading.get_ident())
        if any(b"?" in row.values[0] for row in rows):
            raise BadInput("?")
        return [Item(row.values[0], len(row.values[0]), str(b"k" in row.values[0])) for row in rows]

    def compute(self, items):
        self.passes.append(items)
        if any(b"!" in item.value for item in items):
            raise RuntimeError("!")
        return [item.size for item in items]


@given(st.lists(st.text("aaaaaaaak?!", min_size=1, max_size=12), max_size=30))
def test_each_row_gets_its_own_result_or_its_own_failure(texts):
    pipeline = Pipeline(task := Lengths(), 2, lambda: None)
    results = pipeline.run([Row((text.encode(),), {}) for text in texts])
    pipeline.close()
    expected = ["?" if "?" in text else "!" if "!" in text else len(text) for text in texts]
    assert [str(one) if isinstance(one, Exception) else one for one in results] == expected
    for items in task.passes:
        assert len({item.kind for item in items}) == 1
        assert sum(item.size for item in items) <= task.budget or len(items) == 1
    if len(texts) > 1 and sum(map(len, texts)) > task.chunk_bytes:
        assert threading.get_ident() not in task.preparers


@pytest.mark.parametrize(
    ("parameters", "instances", "on_gpu", "on_cpu"),
    [(22e6, None, 2, 2), (560e6, None, 2, 1), (7e9, None, 1, 1), (22e6, 3, 3, 3)],
)
def test_instances_suit_the_device_unless_the_config_sets_them(
    tmp_path, parameters, instances, on_gpu, on_cpu
):
    write_model(tmp_path, "m", "embedding", "a/b", instances=instances, parameters=int(parameters))
    release = build_release(tmp_path)
    gpu, cpu = release["m"].config, release.on_cpu()["m"].config
    assert (gpu.instance_group[0].count, cpu.instance_group[0].count) == (on_gpu, on_cpu)
    assert not gpu.dynamic_batching.preferred_batch_size
    assert cpu.dynamic_batching.preferred_batch_size == [8, 32]
    release.on_cpu().stage(tmp_path / "staged")
    assert f"count: {on_cpu}" in (tmp_path / "staged/m/config.pbtxt").read_text()
