"""The parts of a job that need no server."""

import signal

import pytest
from onnx import TensorProto, helper, save

from tritonup.client import Signature
from tritonup.client.declared import completed_config
from tritonup.job import deploy
from tritonup.job.estimate import ApiPrice, Estimate
from tritonup.job.job import Ending
from tritonup.job.server import Departure, Fate
from tritonup.repository import build_release
from tritonup_cli.job import report

FAILED_UP = """\
Updating (local):
 +  pulumi:pulumi:Stack shop-local creating (0s) error: The stack's settings are not valid:
Diagnostics:
  pulumi:pulumi:Stack (shop-local):
    Loading a model
    error: The stack's settings are not valid:
      - `port`: must be greater than or equal to 1024.
    error: an unhandled error occurred: program exited with non-zero exit code: 1

Resources:
    + 1 created
"""


def estimate(**changes):
    measured = {"sampled": 500, "failed": 0, "trial_seconds": 50, "overhead_seconds": 400}
    tokens = {"prompt_tokens": 400_000, "output_tokens": 50_000, "price": ApiPrice(0.15, 0.6, "X")}
    stack = {"rows": 50_000, "hardware": "a T4", "hourly_usd": 0.72}
    return Estimate(**measured | tokens | stack | changes)


def lines(found):
    return "\n".join(report.estimate_lines(found, Ending(Departure(Fate.DELETED), 1)))


def test_an_estimate_adds_the_start_up_once_and_prices_both_kinds_of_token():
    found = estimate()
    assert (found.seconds, found.usd) == (5400, pytest.approx(1.08))
    assert (found.all_tokens, found.api_usd) == ((40_000_000, 5_000_000), pytest.approx(9))
    for words in ("Measured on a T4", "$1.08", "$9.00", "an assumption: X", "stack is cheaper"):
        assert words in lines(found)
    assert estimate(rows=500, minimum_seconds=900).usd == pytest.approx(0.18)
    assert "The API is cheaper" in lines(estimate(rows=500))


def test_an_estimate_says_what_it_did_not_measure():
    assert "cheaper" not in (unrented := lines(estimate(hourly_usd=None)))
    assert "says nothing about a rented GPU" in unrented
    assert "start-up is not counted" in lines(estimate(overhead_seconds=None))
    assert "could not be counted" in lines(estimate(prompt_tokens=None))
    assert "assumption" not in lines(estimate(price=ApiPrice(1, 2)))


@pytest.mark.parametrize(
    ("fate", "stopped", "failed_rows", "status"),
    [
        (Fate.DELETED, {}, 0, 0),
        (Fate.DELETED, {}, 2, 3),
        (Fate.GONE, {"error": "lost"}, 2, 1),
        (Fate.DELETED, {"stopped_by": signal.SIGTERM}, 2, 143),
        (Fate.NOT_DELETED, {"stopped_by": signal.SIGINT}, 2, 4),
    ],
)
def test_the_exit_status_tells_the_worst(fate, stopped, failed_rows, status):
    assert report.exit_status(Ending(Departure(fate), 1, **stopped), failed_rows) == status


def test_a_failed_up_is_told_by_its_cause_alone():
    cause = (
        "The stack's settings are not valid:\n  - `port`: must be greater than or equal to 1024."
    )
    assert deploy.cause_in(FAILED_UP) == cause
    assert deploy.cause_in("error: passphrase must be set\n") == "passphrase must be set"


@pytest.mark.parametrize(("rows", "batch_size"), [("n", 4), (2, 0)])
def test_an_onnx_model_without_a_config_has_the_tensors_that_triton_gives_it(
    tmp_path, rows, batch_size
):
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 3])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "net", x, y)
    (tmp_path / "net/1").mkdir(parents=True)
    save(helper.make_model(graph), tmp_path / "net/1/model.onnx")
    signature = Signature.from_config(completed_config(build_release(tmp_path)["net"]))
    assert signature.max_batch_size == batch_size
    assert signature.inputs[0].shape == signature.outputs[0].shape == (-1 if batch_size else 2, 3)
