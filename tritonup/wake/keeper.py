"""When a front door rents its GPU, and when it deletes it. All effects go through `World`."""

import hashlib
import math

from tritonup.errors import TritonupError
from tritonup.guard import months, policy, words
from tritonup.wake import state as pauses
from tritonup.wake.hours import AwakeHours
from tritonup.wake.rentals import Sighting
from tritonup.wake.state import DoorState, Pause, Phase
from tritonup.wake.terms import Terms
from tritonup.wake.world import News, Order, World

BACKOFF_SECONDS = (30, 300)
"""After the first failed wakes in a row. The next failure stops them."""
REST_SECONDS = 900
"""After a wake has reached `budgetUsd` or `ttl`."""
ARMING_SECONDS = 900
WAKING_SECONDS = 3 * 3600
_NO_GPU_SECONDS = 60
_MONTH_AGAIN_SECONDS = 900  # Others may give a reservation back.
_LOOK_SECONDS = {Phase.ASLEEP: 60, Phase.WAKING: 15, Phase.AWAKE: 15}
_BOOKS_SECONDS = 600
_PROBE_SECONDS = 2
_TOUCH_SECONDS = 120
_QUIET_SECONDS = 15  # The gateway keeps a finished request's connection for five.
_KEPT_LINES = 100


class Keeper:
    def __init__(self, state: DoorState, terms: Terms, world: World) -> None:
        self.state, self._world = state, world
        self._job_since: float | None = None
        self._order: tuple[Order, float] | None = None
        self._proving: Order | None = None
        """The order for which the job runs. Another may be waiting for that job to end."""
        self._wanted = self._open = False
        self._silent_since: float | None = None
        self._doomed: tuple[str, str] | None = None
        """The cause and the words of a deletion that the cloud has yet to confirm."""
        self._seen: Sighting | None = None
        self._last: dict[str, float] = {}
        self.agree(terms)

    def agree(self, terms: Terms) -> None:
        """New limits may have room where the old ones had none, so a pause ends."""
        self.terms, state = terms, self.state
        self._hours = AwakeHours.parse(terms.hours) if terms.hours else None
        text = f"{terms.limits} {terms.monthly_budget_usd} {terms.cloud}"
        digest = hashlib.sha256(text.encode()).hexdigest()[:12]
        if state.terms_seen != digest and state.pause and state.pause.until is not None:
            state.pause = None
        state.terms_seen = digest
        self._last.clear()

    def tick(self, now: float) -> None:
        """Call it several times a second. What the cloud refuses is tried again later."""
        state = self.state
        self._wanted |= self._world.asked()
        if state.pause and state.pause.until is not None and now >= state.pause.until:
            state.pause = None
        if self._job_since is not None:
            self._follow_job(now)
        if self._due("look", now, _LOOK_SECONDS[state.phase]):
            self._look(now)
        if not self._doomed and state.phase == Phase.AWAKE:
            self._watch(now)
        elif not self._doomed and state.phase == Phase.WAKING and self._job_since is None:
            self._resume(now)
        if not self._doomed:
            self._obey(now)
        if state.phase == Phase.ASLEEP:
            self._wake_if_wanted(now)

    # The cloud.

    def _look(self, now: float) -> None:
        """The outside watchdog. It knows at most one server, and deletes every other."""
        state, rentals = self.state, self._world.rentals()
        try:
            if self._doomed:
                self._finish_deleting(now)
            found = {one.id: one for one in rentals.servers(state.gpu.id if state.gpu else None)}
            if state.gpu:
                self._judge(found.pop(state.gpu.id, None), now)
            renting = self._job_since is not None and not state.gpu
            for other in found.values():
                if not renting or other.verdict.due:
                    self._tell("stray", f"Deleting {other.name}, which is not the one that serves.")
                    rentals.delete(other.id, policy.REQUEST)
            if rentals.halted_since(state.allowed_at):
                self._halt(now)
            if state.phase != Phase.WAKING and self._due("books", now, _BOOKS_SECONDS):
                rentals.keep_books()
            state.told.pop("cloud", None)
        except TritonupError as error:
            self._last.pop("books", None)
            self._tell("cloud", f"The front door cannot rent or delete a GPU just now. {error}", "")

    def _judge(self, seen: Sighting | None, now: float) -> None:
        assert self.state.gpu
        # Its own guard looks at the same limits, and may have been the first.
        verdict = seen.verdict if seen else self._seen.verdict if self._seen else None
        self._seen = seen
        if verdict and verdict.ends is not None and (verdict.due if seen else now >= verdict.ends):
            cause = verdict.cause or policy.REQUEST
            because = words.cause(cause) if verdict.cause else "the loss of its tags"
            if cause in (policy.BUDGET, policy.TTL):
                reason = "The GPU has reached the limit of one wake."
                self.state.pause = Pause(pauses.LIMIT_REACHED, reason, now + REST_SECONDS)
            if self.state.phase == Phase.WAKING:
                self._fail(f"It reached {because} before it could serve.", now)
            else:
                self.state.failures = 0
                self._tell("limit", f"Deleting {self.state.gpu.name} because of {because}.")
                self._retire(cause, because, now)
        elif not seen and self.state.phase == Phase.WAKING:
            self._fail(f"{self.state.gpu.name.capitalize()} was deleted while it woke.", now)
        elif not seen:
            self._retire(policy.REQUEST, "a deletion from outside", now)
        elif seen.is_off:
            self._fail(f"{seen.name.capitalize()} was powered off.", now)

    def _halt(self, now: float) -> None:
        self.state.pause = Pause(pauses.HALTED, "A cost alert has stopped this endpoint.")
        self._tell("halt", str(self.state.pause))
        if self.state.phase != Phase.ASLEEP:
            self._retire(policy.ALERT, words.cause(policy.ALERT), now)

    def _retire(self, cause: str, because: str, now: float) -> None:
        self._shut()
        if self._job_since is not None:
            self._world.end_job()
            self._job_since = None
            self._answer_for_job(f"The GPU was deleted because of {because}.")
        if self.state.gpu and self.state.phase == Phase.AWAKE:
            self._world.collect(self.state.gpu)
        self._doomed = (cause, because)
        try:
            self._finish_deleting(now)
        except TritonupError as error:
            self._tell("cloud", f"The GPU could not be deleted, and still bills. {error}", "")

    def _finish_deleting(self, now: float) -> None:
        """All of them, since a job that was ended may not have reported what it rented."""
        assert self._doomed
        state, rentals, (cause, because) = self.state, self._world.rentals(), self._doomed
        known = [state.gpu.id] if state.gpu else []
        for server_id in dict.fromkeys([*known, *(one.id for one in rentals.servers())]):
            rentals.delete(server_id, cause)
        if state.gpu:
            self._step(f"Deleted {state.gpu.name} because of {because}")
            state.last_end = because
        state.phase, state.since, state.gpu = Phase.ASLEEP, now, None
        self._doomed = self._seen = self._silent_since = None

    def _fail(self, error: str, now: float) -> None:
        """Of a wake that has cost money."""
        state = self.state
        state.last_error = error
        # A release on trial says nothing about the one that has been proven.
        if self._proving:
            self._answer_for_job(f"{error}\nThe front door deletes the GPU, so it does not bill.")
        else:
            state.failures += 1
            waits = BACKOFF_SECONDS[state.failures - 1 : state.failures]
            if not waits or not state.pause:
                until = now + waits[0] if waits else None
                state.pause = Pause(pauses.FAILING, "The GPU failed to wake or to serve.", until)
            self._tell("failure", f"{state.pause}\n{error}", str(now))
            self._answer_for_job(error)
        self._retire(policy.REQUEST, "a failure", now)

    # Asleep and waking.

    def _wake_if_wanted(self, now: float) -> None:
        state = self.state
        if state.pause or not state.release:
            self._wanted = False  # A request that is still held asks again.
        elif self._wanted or self._in_hours(now):
            self._look(now)  # An alert may have come since the last look.
            if not state.pause:
                self._start(state.release, now)

    def _start(self, version: str, now: float, proving: Order | None = None) -> None:
        state = self.state
        if state.phase == Phase.ASLEEP:
            state.phase, state.since = Phase.WAKING, now
        self._job_since, self._wanted, self._proving = now, False, proving
        self._world.start_job(version, state.gpu, prove=bool(proving))

    def _resume(self, now: float) -> None:
        """After a restart of this program, which has ended the job."""
        if self.state.release and self.state.gpu and self.state.gpu.host_key:
            self._start(self.state.release, now)
        else:
            self._fail("The front door restarted during a wake.", now)

    def _follow_job(self, now: float) -> None:
        assert self._job_since is not None
        state = self.state
        for news in self._world.news():
            if news.kind == "step":
                self._step(news.text)
            elif news.kind == "gpu":
                state.gpu = news.gpu
            else:
                self._job_since = None
                return self._conclude(news, now)
        age = now - self._job_since
        if age > ARMING_SECONDS and not (state.gpu and state.gpu.host_key):
            self._fail(f"The GPU had no cost guard after {words.span(ARMING_SECONDS)}.", now)
        elif age > WAKING_SECONDS:
            self._fail(f"The GPU did not serve after {words.span(WAKING_SECONDS)}.", now)

    def _conclude(self, news: News, now: float) -> None:
        state = self.state
        if news.kind == "done":
            if self._proving:
                state.release, state.failures = self._proving.version, 0
            state.since = now if state.phase == Phase.WAKING else state.since
            state.phase, state.last_used, state.last_error = Phase.AWAKE, now, ""
            state.pause = self._silent_since = None
            self._last.pop("probe", None)
            self._answer_for_job("")
            self._watch(now)
        elif news.kind == "rolled-back" and state.phase == Phase.AWAKE:
            self._silent_since = None
            self._answer_for_job(news.text)
        elif news.kind in ("failed", "rolled-back"):
            self._fail(news.text, now)
        else:
            state.last_error = news.text
            if news.kind == "month-used":
                reason = "This endpoint has used up its budget for the month (monthlyBudgetUsd)."
                next_month = months.start(months.of(now) + 1)
                again = min(now + _MONTH_AGAIN_SECONDS, next_month)
                state.pause = Pause(pauses.MONTH_USED, reason, again)
                self._tell("month", f"Wakes have stopped. {news.text}", str(next_month))
            else:
                reason = "The front door could not rent a GPU."
                state.pause = Pause(pauses.NO_GPU, reason, now + _NO_GPU_SECONDS)
                self._tell("stock", f"A wake got no GPU. {news.text}", str(now // 3600))
            self._answer_for_job(news.text)
            self._retire(policy.REQUEST, "a failure", now)

    # Awake.

    def _watch(self, now: float) -> None:
        state, world = self.state, self._world
        assert state.gpu
        self._wanted = False
        updating = self._job_since is not None
        if busy := updating or world.busy():
            state.last_used = math.ceil(now)  # Each change is written to the disk.
        if self._due("probe", now, _PROBE_SECONDS):
            if world.answers(state.gpu):
                self._silent_since = None
            elif self._silent_since is None:
                self._silent_since = now
                self._last.pop("look", None)
        silent = 0 if updating or self._silent_since is None else now - self._silent_since
        if silent > self.terms.hung_seconds:
            silence = words.span(self.terms.hung_seconds)
            return self._fail(f"{state.gpu.name.capitalize()} gave no answer for {silence}.", now)
        in_hours = self._in_hours(now)
        if in_hours and self._due("touch", now, _TOUCH_SECONDS):
            world.keep_active(state.gpu)
        if self._due("collect", now, _LOOK_SECONDS[Phase.AWAKE]) and self._silent_since is None:
            world.collect(state.gpu)
        kept_until = self._end_of_hours(now) if in_hours else None
        state.idle_ends = max(state.last_used + self.terms.idle_seconds, kept_until or 0)
        if (
            not busy
            and now >= state.idle_ends
            and self._sleep(policy.IDLE, words.cause(policy.IDLE), now)
        ):
            return None
        if self._silent_since is not None:
            self._shut()
        elif not self._open:
            world.open(state.gpu)
            self._open = True
        return None

    def _sleep(self, cause: str, because: str, now: float) -> bool:
        """Only if no request runs. Once the door is shut, none can begin."""
        self._shut()
        if self._world.busy():
            return False
        self.state.failures = 0
        self._retire(cause, because, now)
        return True

    def _shut(self) -> None:
        self._world.shut()
        self._open = False

    def _in_hours(self, now: float) -> bool:
        return now >= self.state.hours_skipped_until and self._end_of_hours(now) is not None

    def _end_of_hours(self, now: float) -> float | None:
        return self._hours.end_of_period(now) if self._hours else None

    # The owner.

    def _obey(self, now: float) -> None:
        """One order at a time. Any takes over from a `wake`, and `sleep-now` from any."""
        present = self._order[0] if self._order else None
        yields = not present or present.verb == "wake"
        for order in self._world.orders():
            is_new = order != present and order.id not in self.state.answers
            if is_new and (yields or order.verb == "sleep-now"):
                self._answer("Another command has taken over.")
                self._order = (order, now)
                break
        if not self._order:
            return
        (order, given), state = self._order, self.state
        if order.verb.startswith("sleep"):
            self._obey_sleep(given, now, at_once=order.verb == "sleep-now")
        elif order.verb == "wake":
            if given == now:
                state.pause, state.failures, state.allowed_at = None, 0, now
                state.hours_skipped_until = 0
                state.told.pop("halt", None)
            if state.phase == Phase.AWAKE and self._open:
                state.last_used = now
                self._answer("")
            elif not state.release:
                self._answer("No release has passed its proof yet. Run `pulumi up`.")
            elif state.phase == Phase.ASLEEP and state.pause:
                self._answer(str(state.pause))
            elif state.phase == Phase.ASLEEP:
                self._wanted = True
        elif self._job_since is None:
            self._obey_prove(order, now)

    def _obey_sleep(self, given: float, now: float, *, at_once: bool) -> None:
        state, because = self.state, "`tritonup sleep`"
        if state.phase != Phase.ASLEEP:
            if at_once:
                self._retire(policy.REQUEST, because, now)
            elif self._world.busy() or self._job_since is not None:
                if now - given > _QUIET_SECONDS:
                    self._answer(
                        "Requests are running or waiting, so the GPU stays. Try again when they "
                        "have ended, or cut them off with `tritonup sleep --now`."
                    )
            else:
                self._sleep(policy.REQUEST, because, now)
        if state.phase == Phase.ASLEEP:
            state.hours_skipped_until, self._wanted = self._end_of_hours(now) or 0, False
            self._answer("")

    def _obey_prove(self, order: Order, now: float) -> None:
        self._look(now)
        state = self.state
        if state.pause and state.pause.code == pauses.HALTED:
            self._answer(str(state.pause))
        elif state.gpu and not self._doomed and self._seen and not self._seen.suits:
            self._retire(policy.REQUEST, "new settings", now)
        elif not self._doomed:
            self._start(order.version, now, order)

    def _answer_for_job(self, error: str) -> None:
        """An order to sleep, or to prove another release, is not done when this job is."""
        if self._order and (self._order[0] == self._proving or self._order[0].verb == "wake"):
            self._answer(error)
        self._proving = None

    def _answer(self, error: str) -> None:
        if self._order:
            answers = {**self.state.answers, self._order[0].id: error}
            self.state.answers, self._order = dict(list(answers.items())[-10:]), None

    def _due(self, chore: str, now: float, seconds: float) -> bool:
        if 0 <= now - self._last.get(chore, -math.inf) < seconds:
            return False
        self._last[chore] = now
        return True

    def _step(self, line: str) -> None:
        steps = self.state.steps
        self.state.steps = [*steps, (steps[-1][0] + 1 if steps else 1, line)][-_KEPT_LINES:]

    def _tell(self, topic: str, text: str, occasion: str | None = None) -> None:
        """Once for each `occasion`, which by default is the text."""
        occasion = text if occasion is None else occasion
        if self.state.told.get(topic) != occasion and self._world.tell(text):
            self.state.told[topic] = occasion
