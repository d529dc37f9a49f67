"""The monthly record of the stack that the program runs on."""

from pathlib import Path

import pulumi

from infra.state import ask_pulumi, read_state, stack_name
from tritonup.errors import DeployError
from tritonup.guard import month_id
from tritonup.guard.errors import GuardError
from tritonup.guard.month_record import MonthRecord, MonthStore


def month_record(store: MonthStore) -> MonthRecord:
    """Call it once, and publish its id as the output `month_id.OUTPUT`.

    A preview stores nothing, so for a stack without a record its id is not the one that `up` gets.
    """
    search = month_id.Search(store, ask_pulumi, pulumi.get_project(), stack_name(), Path.cwd())
    state = read_state()
    try:
        found = (state and state.outputs.get(month_id.OUTPUT)) or search.find() or month_id.new()
        if not pulumi.runtime.is_dry_run():
            search.claim(found)
    except DeployError as error:
        raise GuardError(
            f"`monthlyBudgetUsd` needs the stack's history, to find what it has spent. {error}"
        ) from None
    return MonthRecord(store, found)
