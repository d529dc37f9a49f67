"""What a preview says about a host, and what a refresh makes of the host's answer."""

from dataclasses import replace

import pytest

from infra import host_changes
from infra.dynamic import changed
from provisioning.record import HostRecord, Status
from tritonup.rollout.changes import Entry

STATE = {
    "release": "r1",
    "manifest": [["llm", "k1"], ["small", "k2"]],
    "obstacles": [["llm", "does not fit twice in GPU memory"]],
    "versions": ["t1", "g1"],
    "imageBackends": ["python", "pytorch"],
    "image": "one",
    "env": "{}",
}
RECORD = HostRecord("r1", {"llm": Entry("k1"), "small": Entry("k2")}, "t1", "g1", ())
CHECKS = {"gateway", "folder", "fence", "unit", "enabled", "settled", "running"}
WELL = Status(RECORD, "run", frozenset({"k1", "k2"}), frozenset(CHECKS))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"manifest": [["llm", "k1"], ["small", "k3"]]}, "changed: small\nTriton keeps serving"),
        ({"manifest": [["llm", "k1"], ["b", "k2"]]}, "added: b\nModels removed: small\nTriton ke"),
        ({"manifest": [["llm", "k3"], ["small", "k2"]]}, "because llm does not fit twice"),
        ({"image": "two", "env": '{"A": ""}'}, "because the image changes and `env` changes"),
        ({"requirements": "other"}, "because the models' requirements change"),
        ({"portable": {"onnxruntime": "digest"}}, "because its backends change"),
    ],
)
def test_a_preview_names_the_models_and_any_restart(inputs, words):
    assert words in host_changes.in_words(STATE, STATE | inputs)


@pytest.mark.parametrize(
    "inputs", [{}, {"apiKey": "new"}, {"recipe": "new"}, {"portable": {"pytorch": "unused"}}]
)
def test_what_leaves_triton_alone_announces_no_restart(inputs):
    assert host_changes.in_words(host_changes.refreshed(STATE, WELL), STATE | inputs) == ""


@pytest.mark.parametrize("check", sorted(CHECKS))
def test_each_check_that_fails_is_drift_and_only_tritons_own_restart_it(check):
    state = host_changes.refreshed(STATE, replace(WELL, sound=frozenset(CHECKS - {check})))
    words = host_changes.in_words(state, STATE)
    assert words.startswith("Drift" if check in ("gateway", "fence", "enabled") else "Triton rest")


def test_the_state_takes_over_a_release_that_the_host_proved_after_pulumi_died():
    proven = replace(RECORD, release="r2", manifest={"small": Entry("k2")})
    state = host_changes.refreshed(STATE, replace(WELL, proven=proven))
    assert state["release"] == "r2" and state["drift"]
    assert "Models added: llm" in host_changes.in_words(state, STATE)


def test_a_new_limit_on_requests_is_an_update_that_leaves_triton_alone():
    olds, news = STATE | {"maxRequestBytes": 1024}, STATE | {"maxRequestBytes": 2048}
    assert changed(olds, news, host_changes.KEYS) and host_changes.in_words(olds, news) == ""


def test_a_state_from_before_that_limit_is_told_of_the_one_restart():
    news = STATE | {"maxRequestBytes": 1024, "gpu": True}
    olds = STATE | {"gpu": True}
    assert "is stopped and started once" in host_changes.in_words(olds, news)
    with_vllm = olds | {"imageBackends": ["python", "vllm"]}
    assert host_changes.in_words(with_vllm, news).startswith("Triton restarts, because vLLM")
