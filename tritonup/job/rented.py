"""A job on a rented server, which it holds by a lease in the cloud's tags."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from tritonup import wake
from tritonup.errors import DeployError, TritonupError
from tritonup.guard import leases, month_id, policy, words
from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.ledger import HOUR, Ledger
from tritonup.guard.month_entries import rental_of
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.month_spend import Rental
from tritonup.guard.servers import CloudAccount, PastServer, RentedServer
from tritonup.job.roster import Roster
from tritonup.job.server import Departure, Fate, JobServer, Standing
from tritonup.progress import OnProgress
from tritonup.redaction import redact
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import survey_one
from tritonup.targets import Outputs, target_of

_LOOK_SECONDS = 15
_RENEW_SECONDS = 60
# An endpoint that is being created cannot be deleted until that ends.
_DELETE_SECONDS = 1800
_JUST_JOINED_SECONDS = 180
# A cloud may not list a server that it has just accepted.
_APPEARS_SECONDS = 180
_APPEARS_PAUSE_SECONDS = 3
_ADVICE = {
    policy.BUDGET: "To give a job more, raise `budgetUsd`.",
    policy.TTL: "To give a job longer, raise `ttl`.",
    policy.IDLE: "To allow a longer pause, raise `idleTimeout`.",
    policy.MONTHLY: "To go on this month, raise `monthlyLimitUsd`.",
    policy.MONTH: "To go on this month, raise `monthlyBudgetUsd`.",
    policy.LEASE: "This computer was asleep, or could not reach the cloud, for five minutes.",
}


class RentedJobServer(JobServer):
    """After `look` it needs only the cloud's API, so no lock or state can keep a server alive."""

    def __init__(self, stack: Stack, roster: Roster, report: OnProgress) -> None:
        super().__init__(stack, roster, report)
        self._accounts: list[CloudAccount] = []
        self._deployments: set[str] = set()
        self._servers: list[RentedServer] = []
        """As last listed, oldest first."""
        self._last: RentedServer | None = None
        """The newest since the job joined, even if it is gone."""
        self._ledger: Ledger | None = None
        self._past: PastServer | None = None
        self._due: str | None = None
        """The limit for which the guard is ending it."""
        self._joined = self._renewed = self._former_usd = 0.0
        self._others_until = 0
        """When the last lease of another job ends. A renewal clears those that have ended."""
        self._may_have_rented = False
        self._door: Outputs = {}
        self._lock = threading.RLock()
        self._leaving = threading.Event()
        self._keeper = threading.Thread(target=self._keep_lease, daemon=True)

    def look(self) -> Standing:
        stack = GuardedStack(self.stack)
        if stack.plain_outputs.get(wake.OUTPUT):
            self._door = stack.plain_outputs
            return Standing.SERVING
        if getattr(self.stack.settings(), "wake_on_request", False):
            raise DeployError(
                f"The stack `{stack.name}` has `wakeOnRequest`, so its front door must stay. "
                "Run `pulumi up` to make it, and jobs will then use it."
            )
        found = survey_one(stack)
        with self._lock:
            self._accounts, self._servers = found.clouds, found.servers
            self._deployments |= {one.deployment_id for one in stack.recorded}
            return self._standing()

    def join(self) -> Standing:
        standing = self.look()
        if self._door:
            self._joined = time.time()
            return standing
        with self._lock:
            if self.lost_to_a_job():
                self._former_usd += self._cost(ended=True) or 0
                self._last = self._ledger = self._past = self._due = None
                self._joined = 0
            self._joined = self._joined or self._now()
            self._note(self._servers)
            if standing in (Standing.SHARED, Standing.ABANDONED):
                self._renew()
        if self._keeper.ident is None:
            self._keeper.start()
        return standing

    def deploy_variables(self) -> dict[str, str]:
        self._may_have_rented = True
        return {leases.JOB_VARIABLE: self.roster.job_id}

    def deployed(self, outputs: Outputs) -> None:
        with self._lock:
            self._deployments.add(outputs["deploymentId"])
            self._keep_once()

    def abandoned_before(self) -> float:
        with self._lock:
            if self._servers:
                lasts = self._others_live() or self._others_until > self._now()
                return 0 if lasts else self._others_until
            ends = (one.when for one in self._pasts() if one.cause == policy.LEASE)
            return max(ends, default=0)

    def leads_to_it(self, outputs: Outputs) -> bool:
        target = target_of(outputs)
        named = str(outputs.get(target.cloud.server_output)) if target and target.cloud else None
        return any(server.id == named and server.is_ready for server in self._servers)

    def is_lost(self, *, deploying: bool = False) -> bool:
        # `up` itself may delete a droplet that it cannot use, and rent another.
        return bool(self._last and not self._servers and (self._past or not deploying))

    def lost_to_a_job(self) -> bool:
        with self._lock, suppress(TritonupError):
            if self._last and self._renewed and self._last.started < self._joined:
                self._list()
                early = self._now() - self._joined < _JUST_JOINED_SECONDS
                by_a_job = self._past is None or self._past.cause in (policy.JOB, policy.LEASE)
                return early and by_a_job and not self._servers
        return False

    def leave(self) -> Departure:
        self._leaving.set()
        if self._door:
            usd = self._door.get("hourlyUsd", 0) * (time.time() - self._joined) / HOUR
            sentence = "The stack's front door deletes the GPU once it is idle."
            return Departure(Fate.SERVING, sentence, usd or None)
        with self._lock:
            self._joined = self._joined or self._now()
            self._deployments |= {one.deployment_id for one in GuardedStack(self.stack).recorded}
            departure = self._leave()
            least = self._last.minimum_seconds if self._last else 0
            usd = self._cost(ended=departure.fate in (Fate.DELETED, Fate.GONE))
            usd = None if usd is None else usd + self._former_usd
            return replace(departure, usd=usd, minimum_seconds=least)

    def not_deleted(self, cause: str) -> str:
        name = self._last.name if self._last else "server, if one was rented,"
        return (
            f"The {name} MAY STILL BILL. {cause}\nA cost guard that works deletes it once its "
            "lease ends in five minutes, or as soon after as the cloud allows. Make sure with "
            f"`tritonup cost`, or run `tritonup reap --now --no-destroy --stack {self.stack.name}`."
        )

    def close_month(self, rows: int, tokens: int) -> tuple[float, float] | None:
        if not (record := self._month_record()):
            return None
        if rows:
            record.note_work(self.roster.job_id, self._now(), rows=rows, tokens=tokens)
        self._list()
        if not self._servers:  # A hold that stayed open would count in full at the next `up`.
            record.settle_missing(self._now(), self._has_ended)
        running = [self._ledger] if self._ledger and self._servers else []
        budget = getattr(self.stack.settings(), "monthly_budget_usd", 0)
        return record.read(self._now(), running).spent_usd, float(budget)

    def _leave(self) -> Departure:
        self._list()
        if self._may_have_rented and not (self._last or self._past):
            self._await_ordered_server()
        standing = self._standing()
        if standing == Standing.SHARED:
            # Of two jobs that end at once, at least one then finds the other's lease gone.
            for server in self._servers:
                server.drop_lease(self.roster.job_id)
            self._list()
            standing = self._standing()
        if standing == Standing.NO_SERVER:
            return self._gone()
        name = self._servers[-1].name
        if standing == Standing.SERVING:
            return Departure(Fate.SERVING, f"The {name} is not a job's, and goes on billing.")
        if standing == Standing.SHARED:
            return Departure(
                Fate.SHARED,
                f"Another job has a lease on the {name}, so it bills until that job ends, or for "
                "five more minutes if that job has died.",
            )
        self.report(f"Deleting the {name}")
        for server in self._servers:
            server.delete(self._due or policy.JOB, _DELETE_SECONDS)
        self._servers = []
        if self._due:
            return self._gone()
        return Departure(Fate.DELETED, f"The cloud confirms that the {name} is deleted.")

    def _await_ordered_server(self) -> None:
        """An `up` that was cut short may have ordered one. Its lease or its hold shows that."""
        job, record = self.roster.job_id, self._month_record()
        taken = (one.lease_taken(job, each) for one in self._accounts for each in self._deployments)
        rentals = record.read(self._now()).rentals.values() if record else ()
        holds = (h for one in rentals if one.key[0] in self._deployments for h in one.open_holds)
        ordered = max([*filter(None, taken), *(hold.when for hold in holds)], default=0)
        if (until := ordered + _APPEARS_SECONDS) > self._now():
            self.report("Making sure that no server which was just ordered still appears")
        while not self._servers and self._now() < until:
            time.sleep(_APPEARS_PAUSE_SECONDS)
            self._list()

    def _month_record(self) -> MonthRecord | None:
        budget = getattr(self.stack.settings(), "monthly_budget_usd", None)
        stores = filter(None, (account.month_store() for account in self._accounts if budget))
        records = (month_id.record_of(GuardedStack(self.stack), store) for store in stores)
        return next(filter(None, records), None)

    def _has_ended(self, rental: Rental) -> bool:
        """For a deployment with no server. A fresh hold may be that of a job that is starting."""
        own = self._ledger is not None and rental.key == rental_of(self._ledger)
        old = all(self._now() - hold.when >= _APPEARS_SECONDS for hold in rental.open_holds)
        return rental.key[0] in self._deployments and (own or old)

    def _gone(self) -> Departure:
        if not (self._last or self._past):
            return Departure(Fate.NONE, "No server of this job exists.")
        name = self._last.name if self._last else self._past and self._past.name
        cause = self._past.cause if self._past else self._due or self._likely_cause()
        if cause in (None, policy.JOB):
            return Departure(Fate.DELETED, f"The cloud confirms that the {name} is gone.")
        why = f"because of {words.cause(cause, self._ledger)}"
        sentence = f"The cost guard deleted the {name} {why}. {_ADVICE.get(cause or '', '')}"
        return Departure(Fate.GONE, sentence.strip(), cause=cause)

    def _likely_cause(self) -> str | None:
        """For a server that left no report."""
        if self._ledger is None:
            return None
        own = {self.roster.job_id: int(self._renewed) + leases.SECONDS} if self._renewed else None
        verdict = policy.decide(self._ledger, self._now(), leases=own)
        return verdict.cause if verdict.due else None

    def _standing(self) -> Standing:
        while self._servers:
            newest = self._servers[-1]
            try:
                seen = newest.observe(newest.now())
            except LedgerError:
                leased = bool(newest.leases())
            else:
                if seen is None:
                    self._servers = self._servers[:-1]
                    continue
                self._ledger, leased, cause = seen.ledger, seen.stored.leased, seen.verdict.cause
                # A watchdog cannot see the account's bill, and a job can renew a lease.
                ignored = (policy.LEASE, policy.MONTHLY if newest.has_watchdog else None)
                self._due = cause if seen.verdict.due and cause not in ignored else None
            if not leased:
                return Standing.SERVING
            return Standing.SHARED if self._others_live() else Standing.ABANDONED
        return Standing.NO_SERVER

    def _others_leases(self) -> dict[str, int]:
        found = {job: ends for one in self._servers for job, ends in one.leases().items()}
        found.pop(self.roster.job_id, None)
        self._others_until = max([self._others_until, *found.values()])
        return found

    def _others_live(self) -> bool:
        """This computer knows of its own jobs sooner than a lease can tell."""
        here = self.roster.others()
        live = leases.live(self._others_leases(), self._now())
        return any(here.get(job, True) for job in live)

    def _keep_lease(self) -> None:
        while not self._leaving.wait(_LOOK_SECONDS):
            with self._lock:
                if not self._leaving.is_set():
                    self._keep_once()

    def _keep_once(self) -> None:
        try:
            self._list()
            due = self._servers and self._now() - self._renewed >= _RENEW_SECONDS
            if due and self._standing() in (Standing.SHARED, Standing.ABANDONED):
                self._renew()
        except Exception as error:  # The job's server depends on this thread.
            self.report(
                f"Could not renew the job's lease, and will try again. {redact(str(error))}"
            )

    def _renew(self) -> None:
        now = self._now()
        for server in self._servers:
            server.renew_lease(self.roster.job_id)
        self._renewed = now

    def _list(self) -> None:
        """Until a first `up` ends, only the job's lease tells which server is the stack's."""
        everyones = [server for account in self._accounts for server in account.servers()]
        own = (one for one in everyones if self.roster.job_id in one.leases())
        self._deployments |= {one.identity.deployment_id for one in own}
        found = [one for one in everyones if one.identity.deployment_id in self._deployments]
        if not found and self._servers and self._last:  # Only asking for it proves it gone.
            with suppress(LedgerError):
                found = [self._last] if self._last.observe(self._now()) else []
        self._note(found)

    def _note(self, servers: list[RentedServer]) -> None:
        pasts = () if servers else self._pasts()
        recent = (one for one in pasts if one.cause and one.when >= self._joined - 1)
        self._past = next(recent, None)
        self._servers, self._last = servers, servers[-1] if servers else self._last

    def _pasts(self) -> list[PastServer]:
        with suppress(GuardError):
            found = (one.past_server(each) for one in self._accounts for each in self._deployments)
            return list(filter(None, found))
        return []

    def _cost(self, *, ended: bool) -> float | None:
        """Of the server since the job joined it."""
        if not (self._ledger and self._last):
            return self._past.spent_usd if self._past else None
        meter = self._ledger.meter
        spent = self._past.spent_usd if self._past else meter.spent(self._now())
        if self._ledger.started < self._joined - 1:
            return max(0, spent - meter.spent(self._joined))
        return max(spent, meter.hourly_usd * self._last.minimum_seconds / HOUR if ended else 0)

    def _now(self) -> float:
        return self._accounts[0].now()
