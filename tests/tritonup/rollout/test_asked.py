import pytest

from infra.deployment import release_props
from tests.tritonup.check.support.build import (
    MODEL_PY,
    X_TO_Y,
    ensemble,
    python_model,
    step,
    write,
)
from tests.tritonup.check.support.cases import CACHE, limited
from tritonup.app.release import rebuild, release_of
from tritonup.errors import SettingsError
from tritonup.rollout.asked import asked_options
from tritonup.settings import parse_settings


def stack(root, **keys):
    return parse_settings({"target": "local", "modelRepository": str(root), **keys})


def options(root, files, **keys):
    return asked_options(release_of(stack(write(root, files), **keys)))


def test_a_stack_that_asks_for_nothing_keeps_its_arguments_and_its_inputs(tmp_path):
    quiet = "response_cache { enable: false } instance_group { rate_limiter {} }"
    assert options(tmp_path, python_model(config=X_TO_Y + quiet)) == ()
    settings = stack(tmp_path)
    assert set(release_props(settings, release_of(settings))) == {"repository", "models", "release"}


@pytest.mark.parametrize(
    ("config", "option"),
    [
        (CACHE, "--cache-config=local,size=1000000"),
        (limited("memory"), "--rate-limit=execution_count"),
        ("instance_group { rate_limiter { priority: 2 } }", "--rate-limit=execution_count"),
        ("model_metrics { metric_control {} }", "--metrics-config=histogram_latencies=true"),
    ],
)
def test_one_model_that_asks_turns_a_feature_on(tmp_path, config, option):
    files = python_model("plain") | python_model(config=X_TO_Y + config)
    assert options(tmp_path, files, responseCacheSize="1MB")[0] == option


def test_the_options_change_with_every_model_behind_a_cached_answer_and_no_other(tmp_path):
    calls = MODEL_PY + '\npb.InferenceRequest(model_name="callee")\n'
    files = (
        python_model() | python_model("callee") | python_model("other") | {"m/1/model.py": calls}
    )
    files |= ensemble(step("m", {"x": "x"}, {"y": "y"}), config=X_TO_Y + CACHE)
    seen = [options(tmp_path, files)]
    seen += [options(tmp_path, {f"{name}/note": ""}) for name in ("other", "callee", "m", "e")]
    assert (seen[0], len(set(seen))) == (seen[1], 4)


def test_a_provider_gets_the_waivers_and_the_size_back(tmp_path):
    settings = stack(write(tmp_path, python_model()), skipProof="m", responseCacheSize="1GiB")
    again = rebuild(release_props(settings, release_of(settings)))
    assert (again.waived, again.cache_bytes) == (("m",), 1 << 30)


@pytest.mark.parametrize(
    ("code", "gets_one"),
    [
        ("ModelConfig(response_cache=True)", True),
        ("ModelConfig(response_cache = False)", False),
        ("ModelConfig(response_cache=True); TritonConfig(cache_config=['redis'])", False),
        ("ModelConfig()", False),
    ],
)
def test_a_script_gets_a_cache_if_it_asks_and_sets_up_none(tmp_path, code, gets_one):
    settings = stack(tmp_path, app=str(write(tmp_path, {"server.py": code}) / "server.py"))
    [app] = release_of(settings).models
    [entry] = [file.source for file in app.files if file.path == ".tritonup/__main__.py"]
    assert (b"local,size=268435456" in entry) is gets_one


@pytest.mark.parametrize("size", ["256", "12B", "1TB", "much"])
def test_a_size_needs_a_unit_and_bounds(tmp_path, size):
    with pytest.raises(SettingsError, match="from 1KiB to 64GiB"):
        stack(tmp_path, responseCacheSize=size)
