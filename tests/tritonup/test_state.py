"""A state that cannot be read must not pass for one that holds nothing."""

import pytest

from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack


@pytest.mark.parametrize(
    ("printed", "readable"), [('{"deployment": {}}', True), ("Login: ", False)]
)
def test_an_export_that_is_no_json_counts_as_unreadable(monkeypatch, printed, readable):
    monkeypatch.setattr(Stack, "pulumi", lambda *_, **__: printed)
    stack = GuardedStack(Stack(None, "do-gpu"))
    assert (stack.state is not None, stack.recorded) == (readable, [])
