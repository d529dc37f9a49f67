"""Whatever the files hold, `check` answers with findings."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.check.support.build import findings, write
from tests.tritonup.check.support.differential import case
from tritonup.check import check_repository
from tritonup.check.vllm import KEYS
from tritonup.repository import build_release
from tritonup.settings import parse_settings

_T4 = {
    "target": "sagemaker",
    "image": "123456789012.dkr.ecr.us-east-1.amazonaws.com/own:25.09-vllm",
}
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=2,
)
_USED = ("model", "dtype", "max_model_len", "tensor_parallel_size", "cpu_offload_gb", "revision")


def test_a_repository_without_errors_can_always_be_released(tmp_path):
    released = 0
    for seed in range(1000, 1040):
        root = write(tmp_path / str(seed), case(seed)[1])
        if not findings(root, target="digitalocean"):
            released += len(build_release(root).models)
    assert released > 10


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(_USED) | st.sampled_from(sorted(KEYS)), _VALUES, max_size=3))
def test_any_engine_arguments_give_findings_with_a_fix(tmp_path_factory, arguments):
    text = json.dumps({"model": "Qwen/Qwen3-8B"} | arguments)
    files = {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": text}
    root = write(tmp_path_factory.getbasetemp() / "engine", files)
    outcome = check_repository(root, parse_settings(_T4))
    assert outcome.findings and all(finding.fix for finding in outcome.findings)
