"""Whether a failure on this computer is the model's fault."""

from pathlib import Path

import pytest

from tritonup.check.profile import profile_for
from tritonup.check.trial_findings import Circumstances, about_failure
from tritonup.proof import Failure
from tritonup.repository import Model
from tritonup.settings import parse_settings

HOST, LOCAL = {"target": "ssh", "host": "h"}, {"target": "local"}
NO_GPU = "RuntimeError: Found no NVIDIA driver on your system."
NO_LIBRARY = "ImportError: libcurl.so.4: cannot open shared object file"


def judged(error, stack, *, withheld=(), apt=()):
    profile = stack and profile_for(parse_settings(stack), ["python"])
    model = Model("m", Path("m"), None, "python", (), (), (), system_packages=apt)
    how = Circumstances(profile, False, withheld, Path("check.log"))
    return about_failure(Failure("m", error, ""), model, model.folder, how)


@pytest.mark.parametrize(
    ("error", "stack", "severity"),
    [
        (NO_GPU, None, "note"),
        (NO_GPU, HOST, "note"),
        (NO_GPU, HOST | {"gpu": False}, "error"),
        (NO_GPU, LOCAL, "error"),
        ("No module named 'pandas'", HOST, "error"),
        ("No module named 'pandas'", HOST | {"image": "example.com/own:1"}, "note"),
        ("No module named 'pandas'", None, "error"),
    ],
)
def test_only_what_the_stack_s_server_may_have_excuses_a_model(error, stack, severity):
    assert judged(error, stack).severity == severity


def test_a_missing_library_is_excused_once_the_advice_is_followed():
    finding = judged(NO_LIBRARY, HOST)
    assert (finding.severity, "apt.txt" in finding.fix) == ("error", True)
    assert judged(NO_LIBRARY, HOST, apt=("libcurl4",)).severity == "note"


def test_a_failure_without_the_stack_s_secrets_is_only_a_warning():
    finding = judged("KeyError: 'HF_TOKEN'", HOST, withheld=["HF_TOKEN"])
    assert (finding.severity, "without the secret `HF_TOKEN`" in finding.fix) == ("warning", True)
