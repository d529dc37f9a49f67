"""When the smoke test tries `pulumi up` again, which could rent a second server."""

import json

import pytest

from tests.live.gpu_checks import CHOICE, GpuChecks
from tests.live.scratch import CommandError
from tests.live.targets import DigitalOcean

MODEL = "linear_regression_model"
NOT_LOADED = "error: Triton did not start:\n  failed to load '{}' version 1: Internal: No weights."


class Scratch:
    """Its `pulumi up` always fails."""

    def __init__(self, said, cost):
        self.said, self.cost, self.ups, self.config = said, cost, 0, {}

    def run(self, *words, **_):
        if words[:2] == ("tritonup", "cost"):
            return json.dumps(self.cost)
        if words[:3] == ("pulumi", "config", "set"):
            self.config[words[3]] = words[4]
            return ""
        assert words[:2] == ("pulumi", "up")
        self.ups += 1
        raise CommandError("It failed.", self.said)


@pytest.mark.parametrize(
    ("said", "cost", "ups"),
    [
        (NOT_LOADED.format("reranking"), {"state": "billing", "secondsLeft": 1800}, 2),
        (NOT_LOADED.format("reranking"), {"state": "billing", "secondsLeft": 300}, 1),
        (NOT_LOADED.format("reranking"), {"state": "gone"}, 1),
        (NOT_LOADED.format(MODEL), {"state": "billing", "secondsLeft": 1800}, 1),
        ("error: No GPU is in stock.", {"state": "billing", "secondsLeft": 1800}, 1),
    ],
)
def test_up_is_repeated_only_without_a_model_and_on_a_server_with_time_left(
    said, cost, ups, tmp_path, monkeypatch
):
    monkeypatch.setenv(CHOICE, "embedding reranking")
    checks, scratch = GpuChecks(DigitalOcean(), {}, MODEL, tmp_path), Scratch(said, cost)
    with pytest.raises(CommandError):
        checks.up(scratch, 1)
    assert scratch.ups == ups
    if ups > 1:
        assert scratch.config["models"] == f"{MODEL},embedding,embedding-cpu,reranking-cpu"


def test_an_unknown_choice_is_refused_before_anything_is_rented(tmp_path, monkeypatch):
    monkeypatch.setenv(CHOICE, "embeding")
    with pytest.raises(pytest.fail.Exception, match="embedding"):
        GpuChecks(DigitalOcean(), {}, MODEL, tmp_path)
