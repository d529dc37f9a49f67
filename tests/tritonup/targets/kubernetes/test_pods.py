"""The statuses that the rig's one node cannot produce."""

import pytest

from tritonup.targets.kubernetes.pods import state_of

DONE = {"state": {"terminated": {"exitCode": 0}}}
WAITING = {"state": {"waiting": {"reason": "PodInitializing"}}}
SLOW_REGISTRY = (
    'failed to resolve reference "nvcr.io/nvidia/tritonserver:25.11-py3": failed to do request: '
    'Head "https://nvcr.io/v2/nvidia/tritonserver/manifests/25.11-py3": dial tcp: i/o timeout'
)


def pod(fetch=DONE, install=DONE, triton=WAITING, **status):
    mesh = {"name": "istio-proxy", "state": {"running": {}}}
    init = [mesh, {"name": "fetch", **fetch}, {"name": "install", **install}]
    statuses = {"initContainerStatuses": init, "containerStatuses": [{"name": "triton", **triton}]}
    return {"metadata": {}, "spec": {"nodeName": "node"}, "status": statuses | status}


def waiting(reason, message):
    return {"state": {"waiting": {"reason": reason, "message": message}}}


@pytest.mark.parametrize(
    ("given", "words", "gives_up_at_once"),
    [
        (pod(waiting("ErrImagePull", "nvcr.io/x: not found")), "imagePullSecrets", True),
        (pod(waiting("ErrImagePull", "reading x: manifest unknown")), "Check `image`", True),
        (pod(waiting("ErrImagePull", SLOW_REGISTRY)), "i/o timeout", False),
        (
            pod(triton={"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}),
            "`memory`",
            True,
        ),
        (pod(phase="Failed", reason="Evicted", message="low on ephemeral-storage"), "low on", True),
        (pod(triton={"state": {"terminated": {"exitCode": 0}}}), "did not start to serve", True),
    ],
)
def test_a_fault_is_named_and_only_one_that_may_pass_is_waited_for(given, words, gives_up_at_once):
    state = state_of(given)
    assert words in state.words
    assert state.patience == 0 if gives_up_at_once else state.patience > 0


def test_a_step_that_failed_once_and_then_succeeded_is_no_fault():
    retried = DONE | {"lastState": {"terminated": {"exitCode": 1}}}
    state = state_of(pod(retried, triton={"state": {"running": {}}}))
    assert (state.words, state.patience) == ("loads the models", None)


def test_a_crash_is_seen_though_the_container_runs_again():
    again = {"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1}}}
    state = state_of(pod(triton=again))
    assert (state.crashed, state.restarted, state.patience) == ("triton", True, 0)
