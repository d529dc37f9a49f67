"""The early start of the dynamic providers' process, through the real Pulumi CLI."""

import pytest

from tests.support.imports import witnessed
from tests.support.project import Project

pytestmark = pytest.mark.integration


def test_it_starts_before_any_resource_and_adds_nothing_to_a_refusal(tmp_path):
    project = Project(tmp_path)
    project.init_stack("local", port=1)

    with witnessed() as seen:
        refused = project.pulumi("preview", "--stack", "local", check=False, env=seen.env)

    assert "providers" in seen.slow
    assert refused.code and "`port`: must be" in refused.output
    assert " 2 errors" in refused.output  # The other is that the program exited with 1.
    assert "Invoke" not in refused.output and "Traceback" not in refused.output
