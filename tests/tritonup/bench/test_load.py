import asyncio
from contextlib import asynccontextmanager

import pytest

from tritonup.bench.load import Record, Reply, measure, summarize
from tritonup.errors import InferenceError


def batches(clients, seconds, count, reply=lambda start: Reply()):
    return [
        Record(number * seconds, (number + 1) * seconds, reply(number * seconds))
        for number in range(count)
        for _ in range(clients)
    ]


@pytest.mark.parametrize("window", [(2.1, 4.9), (1.9, 5.1), (3.0, 4.5)])
def test_the_rate_does_not_depend_on_where_the_window_cuts_the_batches(window):
    assert summarize(batches(32, 1, 8), *window, 32).requests_per_second == pytest.approx(32)


def test_percentiles_leave_out_the_warm_up():
    records = [Record(0, 9, Reply())] + [Record(10, 10 + n / 1000, Reply()) for n in range(101)]
    load = summarize(records, 10, 11, 1)
    assert load.requests == 101
    assert list(vars(load.latency).values()) == pytest.approx([50, 95, 99])
    assert load.tokens_per_second is load.first_token is None


def test_a_language_model_gets_tokens_first_token_and_the_number_generating():
    load = summarize(batches(4, 2, 6, lambda start: Reply(50, start + 0.5)), 2, 10, 4)
    assert load.rate == load.tokens_per_second == pytest.approx(100)
    assert load.first_token.p50 == pytest.approx(500)
    assert load.generating == pytest.approx(3)


def transport_of(send):
    @asynccontextmanager
    async def transport(clients):
        yield send

    return transport


def test_as_many_requests_as_clients_are_in_flight_and_none_is_abandoned():
    flying, seen = set(), []

    async def send(number):
        flying.add(number)
        seen.append(len(flying))
        await asyncio.sleep(0.001 * (number % 3))
        flying.remove(number)
        return Reply()

    assert measure(transport_of(send), 7, 0.02).requests >= 7
    assert max(seen) == 7
    assert not flying


def test_a_model_slower_than_the_window_is_still_measured():
    async def send(number):
        await asyncio.sleep(0.03)
        return Reply()

    load = measure(transport_of(send), 3, 0.001)
    assert load.requests >= 3
    assert load.latency.p50 >= 29


def test_failures_are_counted_and_the_first_is_kept():
    async def send(number):
        await asyncio.sleep(0)
        if number in (2, 3):
            raise InferenceError(f"no {number}")
        return Reply()

    load = measure(transport_of(send), 1, 0.1)
    assert (load.errors, load.first_error) == (2, "no 2")


def test_a_load_in_which_all_fails_says_why():
    async def send(number):
        raise InferenceError("out of memory")

    with pytest.raises(InferenceError, match=r"Every request failed.*out of memory"):
        measure(transport_of(send), 2, 0.01)
