"""A keeper in a world of records, on a clock that the test turns."""

import itertools
from dataclasses import replace

from tritonup.errors import DeployError
from tritonup.guard.ledger import Identity, Limits
from tritonup.guard.policy import Verdict
from tritonup.wake.keeper import Keeper
from tritonup.wake.rentals import Sighting
from tritonup.wake.state import DoorState, Gpu
from tritonup.wake.terms import Terms
from tritonup.wake.world import News, Order

MONDAY = 1_799_020_800  # 2027-01-04 00:00 UTC.
TERMS = Terms("digitalocean", Identity("0" * 16, "shop", "do-gpu"), Limits(idle_timeout=600), 50)
WAKE_SECONDS = 100


class Pretend:
    """`outcome` is how the next jobs end: a kind of `News`, or `hangs` before the arming."""

    def __init__(self, release="one", **terms):
        self.now, self.rented, self.told, self.queue = MONDAY, [], [], []
        self.servers_now, self.lasts, self.halted = {}, None, None
        self.outcome, self.cloud_is_down, self.healthy = "done", False, True
        self.running, self.bell, self.is_open, self.cut_off, self.touched = (
            False,
            False,
            False,
            0,
            0,
        )
        self.deployed = []
        self._job, self._ids = None, map(str, itertools.count(1))
        self.keeper = Keeper(DoorState(release=release), replace(TERMS, **terms), self)
        self.state = self.keeper.state

    def wait(self, seconds, step=5):
        for _ in range(0, seconds, step):
            self.now += step
            self.keeper.tick(self.now)

    def ask(self, seconds=WAKE_SECONDS + 10):
        self.bell = True
        self.wait(seconds)

    def give(self, verb, version="", seconds=WAKE_SECONDS + 20):
        order = Order(f"order{next(self._ids)}", verb, version)
        self.queue.append(order)
        self.wait(seconds)
        return self.state.answers.get(order.id)

    def restart(self):
        self._job, self.is_open = None, False
        self.keeper = Keeper(self.state, self.keeper.terms, self)

    def add_server(self):
        number = next(self._ids)
        ends = self.lasts and self.now + self.lasts
        self.servers_now[number] = Sighting(
            number, f"droplet {number}", Verdict(False, "ttl", ends, 0)
        )
        return Gpu(number, f"droplet {number}", "10.0.0.2", "203.0.113.2")

    # `Rentals`

    def servers(self, expected=None):
        self._call_the_cloud()
        return [
            replace(one, verdict=replace(one.verdict, due=self.now >= (one.verdict.ends or 9e9)))
            for one in self.servers_now.values()
        ]

    def delete(self, server_id, cause):
        self._call_the_cloud()
        if self.servers_now.pop(server_id, None) and self.running and cause == "idle":
            self.cut_off += 1

    def keep_books(self):
        self._call_the_cloud()

    def halted_since(self, allowed_at):
        self._call_the_cloud()
        return (self.halted or 0) > allowed_at

    def _call_the_cloud(self):
        if self.cloud_is_down:
            raise DeployError("The API does not answer.")

    # `World`

    def rentals(self):
        return self

    def orders(self):
        self.queue = [one for one in self.queue if one.id not in self.state.answers]
        return self.queue

    def asked(self):
        rung, self.bell = self.bell, False
        return rung

    def busy(self):
        return self.running

    def answers(self, gpu):
        return self.healthy and gpu.id in self.servers_now

    def open(self, gpu):
        self.is_open = True

    def shut(self):
        self.is_open = False

    def keep_active(self, gpu):
        self.touched += 1

    def collect(self, gpu):
        pass

    def start_job(self, version, gpu, *, prove):
        assert not self._job, "two jobs at once"
        self._version = version
        outcome = "not-rented" if self.cloud_is_down and not gpu else self.outcome
        if not gpu and outcome in ("month-used", "not-rented"):
            self._job = [(self.now, News(outcome, "No."))]
            return
        if not gpu:
            gpu = self.add_server()
            self.rented.append(version)
        self._job = [(self.now + 30, News("gpu", gpu=gpu))]
        if outcome != "hangs":
            self._job.append((self.now + 40, News("gpu", gpu=replace(gpu, host_key="key"))))
            end = outcome if outcome in ("done", "rolled-back") else "failed"
            self._job.append((self.now + WAKE_SECONDS, News(end, "The model did not load.")))

    def news(self):
        due = [news for when, news in self._job if when <= self.now]
        self._job = self._job[len(due) :]
        self.deployed += [self._version for news in due if news.kind == "done"]
        return due

    def end_job(self):
        self._job = None

    def tell(self, text):
        self.told.append(text)
        return True
