"""The search, on a server whose queueing is worked out and not run."""

import itertools
from dataclasses import replace

import pytest
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tritonup.bench.load import Load, Percentiles
from tritonup.errors import DeployError, InferenceError
from tritonup.progress import silent
from tritonup.tune import TuneError
from tritonup.tune.capacity import Goal, capacity
from tritonup.tune.knobs import Knobs, Space, turned
from tritonup.tune.tuner import Tuner

PLAIN = ModelConfig(name="m", max_batch_size=64, instance_group=[{"count": 1}])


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


@pytest.mark.parametrize(
    ("fixed", "each", "cores"), list(itertools.product((2, 10, 40), (0.1, 1, 5), (1, 2, 4)))
)
def test_the_search_comes_within_5_percent_of_the_grid_in_a_third_of_its_trials(fixed, each, cores):
    server = Server(fixed, each, cores)
    outcome, grid = server.tune(), Space.around(PLAIN, 100).grid()
    exhaustive = server.tuner()
    best = max(exhaustive.score(exhaustive.trial(knobs)) for knobs in grid)
    assert outcome.after.load.rate >= 0.95 * best
    assert outcome.after.load.latency.p95 <= 100
    assert len(outcome.trials) <= len(grid) / 3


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
        luck = 2

        def measure(self, clients):
            load = Load(clients, 9, 100, Percentiles(*[99] * 3))
            if self.knobs.instances == 2 and self.luck > 1:
                load, self.luck = replace(load, requests_per_second=200), 1
            return load

    outcome = Lucky().tune()
    assert max(trial.load.rate for trial in outcome.trials) == 200
    assert outcome.after is None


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
