"""The search, on a server whose queueing is worked out and not run."""

import itertools
import random
import statistics
from dataclasses import replace

import pytest
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tritonup.bench.load import Load, Percentiles
from tritonup.errors import DeployError, InferenceError
from tritonup.progress import silent
from tritonup.tune import TuneError
from tritonup.tune.capacity import Goal, capacity
from tritonup.tune.knobs import Knobs, Space, turned
from tritonup.tune.search import search
from tritonup.tune.tuner import Tuner

PLAIN = ModelConfig(name="m", max_batch_size=64, instance_group=[{"count": 1}])
SERVERS = list(itertools.product((2, 10, 40), (0.1, 1, 5), (1, 2, 4)))
SPACES = {
    "default": Space.around(PLAIN, 100),
    "small": Space((1, 2, 4, 8, 16, 32), (0, 5000), (1, 2)),
}


class Server:
    """A batch takes `fixed` ms and `each` for a row. Instances beyond `cores` get in the way."""

    def __init__(self, fixed=10, each=1, cores=2, config=PLAIN):
        self.fixed, self.each, self.cores = fixed, each, cores
        self.config, self.knobs = config, Knobs.of(config)

    def serve(self, config):
        self.knobs = Knobs.of(config)

    def measure(self, clients):
        most, delay, instances = self.knobs
        busy = min(instances, clients)
        size = min(most, clients / busy / (1 if delay else 2)) if clients > busy else 1
        ms = (self.fixed + self.each * size) * max(1, busy / self.cores) ** 1.2
        ms += delay / 1000 if size < most else 0
        rate = busy * size / ms * 1000
        return Load(clients, 100, rate, Percentiles(*[clients / rate * 1200] * 3))

    def tuner(self, p95=100):
        goal = Goal(p95, 256)
        return Tuner(self.config, goal, serve=self.serve, measure=self.measure, report=silent)

    def tune(self, p95=100):
        return self.tuner(p95).run(Space.around(self.config, p95))


class Noisy(Server):
    """Each load's rate and latency are off by a tenth, as on a shared machine."""

    def __init__(self, *shape):
        super().__init__(*shape)
        self.random = random.Random(str(shape))

    def measure(self, clients):
        load = super().measure(clients)
        speed, tail = (self.random.lognormvariate(0, 0.1) for _ in range(2))
        latency = Percentiles(*[load.latency.p95 * tail / speed] * 3)
        return replace(load, requests_per_second=load.rate * speed, latency=latency)


def true_scores(shape, space):
    tuner = Server(*shape).tuner()
    return {knobs: tuner.score(tuner.trial(knobs)) for knobs in space.grid()}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("shape", SERVERS, ids=str)
def test_the_search_comes_within_5_percent_of_the_grid_in_a_third_of_its_trials(shape, space):
    outcome = Server(*shape).tuner().run(space)
    assert outcome.after.load.rate >= 0.95 * max(true_scores(shape, space).values())
    assert outcome.after.load.latency.p95 <= 100
    assert len(outcome.trials) <= len(space.grid()) / 3


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_noisy_trials_cost_the_search_under_5_percent_on_average(space):
    def share(shape):
        tuner, scores = Noisy(*shape).tuner(), true_scores(shape, space)
        tuner.search(space)
        return scores[tuner.leader().knobs] / max(scores.values())

    assert statistics.mean(map(share, SERVERS)) >= 0.95


def test_a_lucky_trial_does_not_hide_settings_that_are_better():
    lucky, better, tried = Knobs(16, 1000, 1), Knobs(16, 1000, 2), []

    def score(knobs):
        tried.append(knobs)
        if knobs == lucky:
            return 120 if tried.count(lucky) == 1 else 90
        return 110 if knobs == better else 50

    scores = search(SPACES["default"], Knobs.of(PLAIN), score)
    assert max(scores, key=scores.get) == better


@pytest.mark.parametrize("start", [1, 16, 256])
def test_capacity_finds_nearly_the_most_clients_within_the_limit(start):
    def measure(clients):
        return Load(clients, 9, clients, Percentiles(*[5 + 2 * clients] * 3))

    assert 37 <= capacity(measure, Goal(100, 256), start).concurrency <= 47


def test_a_limit_that_nothing_meets_gives_no_advice():
    outcome = Server(fixed=50).tune(p95=20)
    assert outcome.after is None
    assert outcome.before.load.concurrency == 1


def test_a_config_that_is_best_already_is_kept():
    best = turned(PLAIN, Server().tune().after.knobs)
    assert Server(config=best).tune().after is None


def test_one_lucky_trial_is_no_gain():
    class Lucky(Server):
        luck = 2  # The first load only warms up.

        def measure(self, clients):
            load = Load(clients, 9, 100, Percentiles(*[99] * 3))
            if self.knobs.instances == 2 and self.luck:
                load, self.luck = replace(load, requests_per_second=200), self.luck - 1
            return load

    outcome = Lucky().tune()
    assert max(trial.load.rate for trial in outcome.trials) == 200
    assert outcome.after is None


def test_the_slow_first_seconds_after_a_load_do_not_count():
    class Cold(Server):
        cold = False

        def serve(self, config):
            super().serve(config)
            self.cold = True

        def measure(self, clients):
            load, cold, self.cold = super().measure(clients), self.cold, False
            return replace(load, latency=Percentiles(*[900] * 3)) if cold else load

    assert Cold().tune().after == Server().tune().after


def test_settings_that_fail_to_load_or_to_answer_are_passed_over():
    class Small(Server):
        def serve(self, config):
            if Knobs.of(config).instances > 1:
                raise DeployError("no memory")
            super().serve(config)

        def measure(self, clients):
            load = super().measure(clients)
            return replace(load, errors=int(self.knobs.batch_size > 16), first_error="too large")

    outcome = Small().tune()
    assert {trial.error for trial in outcome.trials} == {"", "no memory", "too large"}
    assert outcome.after.knobs[::2] == (16, 1)


def test_a_model_that_fails_as_it_is_is_not_tuned():
    server = Server()
    server.measure = lambda n: replace(Server().measure(n), errors=1, first_error="bad input")
    with pytest.raises(InferenceError, match="bad input"):
        server.tune()


def test_a_smaller_batch_leaves_room_for_the_requests_that_clients_send():
    config = turned(PLAIN, Knobs(4, 0, 1))
    assert (config.max_batch_size, config.dynamic_batching.preferred_batch_size) == (64, [4])


@pytest.mark.parametrize("config", [{}, {"max_batch_size": 8, "sequence_batching": {}}])
def test_a_model_that_cannot_batch_dynamically_has_only_its_instances_tuned(config):
    config = ModelConfig(**config)
    grid = Space.around(config, 100).grid()
    assert [knobs.instances for knobs in grid] == [1, 2, 4]
    assert not any(turned(config, knobs).HasField("dynamic_batching") for knobs in grid)
    with pytest.raises(TuneError, match="only its instances"):
        Space.around(config, 100, batch_sizes=[2])
