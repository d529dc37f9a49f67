"""The teardown that `reap` and `alerts` share: first what bills, then the rest of the stack."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tritonup.errors import TritonupError
from tritonup.guard import notify, teardown, words
from tritonup.guard.health import GuardHealth
from tritonup.guard.ledger import Identity
from tritonup.guard.servers import RentedServer
from tritonup.guard.teardown import TeardownOrder, TeardownResult
from tritonup.progress import OnProgress
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.operations import destroy

NOTIFY_VARIABLE = "TRITONUP_NOTIFY_URL"


class Reaper:
    """With `destroying`, `pulumi destroy` follows a teardown. `destroyed` gathers those stacks."""

    def __init__(
        self,
        stacks: Sequence[GuardedStack],
        *,
        dry_run: bool,
        timeout: float,
        report: OnProgress,
        destroying: bool = False,
    ) -> None:
        self._stacks, self._dry_run, self._timeout, self._report = stacks, dry_run, timeout, report
        self._destroying = destroying
        self.destroyed: list[str] = []

    def run(
        self, servers: Sequence[RentedServer], order: TeardownOrder | None = None
    ) -> list[TeardownResult]:
        """The servers go by the cloud's API, so that no lock or broken state can keep one alive."""
        with ThreadPoolExecutor(1) as messages, ThreadPoolExecutor(16) as pool:

            def tell(identity: Identity, text: str) -> None:
                messages.submit(self._notify, identity, text)

            def judge(server: RentedServer) -> TeardownResult:
                return teardown.judge(
                    server,
                    order=order,
                    dry_run=self._dry_run,
                    timeout=self._timeout,
                    tell=tell,
                    check_guard=self._check_guard,
                )

            outcomes = []
            for outcome in pool.map(judge, servers):
                self._report(describe(outcome))
                outcomes.append(outcome)
            for stack in self._stacks:
                named = [one for one in outcomes if stack.may_own(one.identity)]
                if any(one.state == teardown.TORN_DOWN for one in named):
                    self._clean_up(stack, named)
        return outcomes

    def destroy(self, stack: GuardedStack) -> bool:
        try:
            destroy(stack.stack, self._timeout)
        except TritonupError as error:
            self._report(
                f"{error}\nWhat is left of `{stack.name}` stays until "
                f"`pulumi destroy --stack {stack.name}` succeeds."
            )
            return False
        self._report(f"Destroyed the stack `{stack.name}`.")
        self.destroyed.append(stack.name)
        return True

    def _check_guard(self, server: RentedServer) -> GuardHealth:
        holders = (stack for stack in self._stacks if stack.holds(server.identity))
        return server.check_guard(next(holders, None))

    def _clean_up(self, stack: GuardedStack, named: Sequence[TeardownResult]) -> None:
        # The stack may have moved on to another server, or belong to a namesake's project.
        states = {one.state for one in named if stack.holds(one.identity)}
        emptied = teardown.TORN_DOWN in states and states <= {teardown.TORN_DOWN, teardown.GONE}
        if not self._destroying:
            if emptied:
                self._report(
                    f"The stack `{stack.name}` keeps its keys for its next server. "
                    f"`pulumi destroy --stack {stack.name}` removes what is left of it."
                )
        elif stack.state is None:
            self._report(f"The state of `{stack.name}` cannot be read, so it was not destroyed.")
        elif emptied:
            self.destroy(stack)

    def _notify(self, identity: Identity, text: str) -> None:
        url = os.environ.get(NOTIFY_VARIABLE)
        for stack in self._stacks:
            if not url and stack.may_own(identity):
                try:
                    url = stack.config("notifyUrl")
                except TritonupError:
                    self._report(f"`notifyUrl` of `{stack.name}` cannot be decrypted.")
        notify.send(url, text)


def describe(outcome: TeardownResult) -> str:
    cause, when = words.cause(outcome.cause), words.moment(outcome.ends or 0)
    until = f" until {when} ({cause})" if outcome.ends else ""
    reported = f" It deleted itself at {when} because of {cause}." if outcome.ends else ""
    said = {
        teardown.WITHIN_LIMITS: f"within limits{until}.",
        teardown.WOULD_TEAR_DOWN: f"would be torn down because of {cause}.",
        teardown.TORN_DOWN: f"torn down because of {cause}. The cloud confirms that it is gone.",
        teardown.GONE: f"the cloud confirms that it is gone.{reported}",
        teardown.FAILED: "FAILED, and may still bill.",
    }[outcome.state]
    spent = "" if outcome.spent_usd is None else f" Spent: {words.usd(outcome.spent_usd)}."
    problems = "".join(f"\n  {problem}" for problem in (*outcome.problems, *outcome.notes))
    who = f"{outcome.identity}, {outcome.server} (deployment {outcome.identity.deployment_id})"
    return f"{who}: {said}{spent}{problems}"
