import asyncio
import itertools
import threading

import numpy as np
import pytest
import stamina

from tests.tritonup.bulk.support import Mirror
from tritonup.bulk import BulkError, Options, ainfer_rows, infer_rows
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.errors import UnreachableError

ROWS = [f"row {number}" for number in range(200)]


@pytest.fixture(autouse=True)
def _three_attempts_without_waiting():
    with stamina.set_testing(True, attempts=3):
        yield


def texts(results):
    return [result.error or result.output["text_out"][0] for result in results]


def failing(error, requests):
    counter = itertools.count()

    def before(rows):
        if next(counter) in requests:
            raise error

    return Mirror(before=before)


def test_results_keep_their_order_when_answers_do_not():
    overtaken = threading.Event()

    def before(rows):
        if b"row 0" in rows:
            assert overtaken.wait(60)
        elif b"row 199" in rows:
            overtaken.set()

    client = Mirror(before=before)
    assert texts(infer_rows(client, "m", ROWS)) == ROWS
    assert {len(request["text"]) for request in client.requests} == {8}


def test_an_endless_source_is_read_only_a_little_ahead_of_a_slow_row():
    taken, go = [], threading.Timer(0.1, lambda: None)
    go.start()
    client = Mirror(before=lambda rows: b"0" in rows and go.join())
    source = (taken.append(number) or str(number) for number in itertools.count())
    results = infer_rows(client, "m", source, Options(concurrency=2))
    assert next(results).input == "0"
    results.close()
    assert len(taken) <= 2 * 8 * 8


def test_a_request_holds_rows_of_one_shape_and_at_most_4_mib():
    client = Mirror(("ids", "INT32", (-1, -1)))
    rows = [[1], [2], [3, 4], [5]]
    assert [result.output["ids_out"] for result in infer_rows(client, "m", rows)] == rows
    assert sorted(request["ids"].shape for request in client.requests) == [(1, 1), (1, 2), (2, 1)]
    client = Mirror()
    list(infer_rows(client, "m", ["a" * 1_500_000] * 4))
    assert [len(request["text"]) for request in client.requests] == [2, 2]


@pytest.mark.parametrize(
    "error", [RefusedError("bad", 400), RefusedError("bad", 500), TooSlowError("bad")]
)
@pytest.mark.parametrize("bad", [0, 101])
def test_a_row_that_the_model_refuses_fails_alone(error, bad):
    def before(rows):
        if ROWS[bad].encode() in rows:
            raise error

    expected = [*ROWS[:bad], "bad", *ROWS[bad + 1 :]]
    assert texts(infer_rows(Mirror(before=before), "m", ROWS)) == expected


@pytest.mark.parametrize(
    "error",
    [
        UnreachableError("away"),
        RefusedError("throttled", 429),
        RefusedError("starting", 503),
        RefusedError("Request for unknown model: 'm' is not found", 400),
        RefusedError("out of memory", 500),
    ],
)
def test_a_failure_that_passes_costs_no_row_and_one_that_stays_marks_none(error):
    one_by_one = Options(concurrency=1)
    assert texts(infer_rows(failing(error, range(3, 6)), "m", ROWS, one_by_one)) == ROWS
    results = []
    with pytest.raises(BulkError, match=f"Gave up on the server.*{error}"):
        results.extend(infer_rows(failing(error, range(3, 10**6)), "m", ROWS, one_by_one))
    assert texts(results) == ROWS[:24]


def crashing(killers, error):
    """A server that a row takes down. It comes back after refusing two requests."""
    lock, down = threading.Lock(), 0

    def before(rows):
        nonlocal down
        with lock:
            if down:
                down -= 1
                raise error
            if {killer.encode() for killer in killers} & set(rows):
                down = 2
                raise error

    return Mirror(before=before)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    "error",
    [UnreachableError("away"), RefusedError("away", 503), RefusedError("stub is gone", 500)],
)
def test_a_row_that_brings_the_server_down_gets_the_error_and_no_other_does(error, concurrency):
    client = crashing(["row 101"], error)
    results = texts(infer_rows(client, "m", ROWS, Options(concurrency=concurrency)))
    assert results.pop(101) == f"The server went down twice when sent only this row. {error}"
    assert results == ROWS[:101] + ROWS[102:]


def test_a_server_that_every_row_brings_down_stops_the_run():
    client = crashing(ROWS[8:], UnreachableError("away"))
    with pytest.raises(BulkError, match="went down on each of 5 rows"):
        list(infer_rows(client, "m", ROWS, Options(concurrency=1)))


def test_a_model_whose_process_is_dead_is_not_asked_about_each_row():
    client = failing(RefusedError("Stub process 'm_0' is not healthy.", 500), range(10**6))
    with pytest.raises(BulkError, match=r"(?s)Gave up on the server.*near line 1,"):
        list(infer_rows(client, "m", ROWS, Options(concurrency=1)))
    assert {len(request["text"]) for request in client.requests} == {8}


@pytest.mark.parametrize("instances", [2, 3, 4])
def test_living_instances_neither_hide_the_row_that_kills_one_nor_get_another_blamed(instances):
    turns, dead, refusals = itertools.cycle(range(instances)), set(), itertools.count(1)

    def before(rows):
        instance = next(turns)
        if b"row 101" in rows:
            dead.add(instance)
        if instance in dead:
            if next(refusals) % 3 == 0:
                dead.clear()  # The host has restarted Triton.
            raise RefusedError("Stub process 'm_0' is not healthy.", 500)

    results = texts(infer_rows(Mirror(before=before), "m", ROWS, Options(concurrency=1)))
    assert "went down twice" in results.pop(101)
    assert results == ROWS[:101] + ROWS[102:]


def test_throttling_that_lets_only_the_probes_through_blames_no_row():
    client = crashing(["row 101"], RefusedError("throttled", 429))
    with pytest.raises(BulkError, match=r"Gave up on the server.*throttled$"):
        list(infer_rows(client, "m", ROWS, Options(concurrency=1)))


def test_rows_refused_before_the_model_answered_any_get_another_chance():
    client = failing(RefusedError("warming up", 500), range(30))
    assert texts(infer_rows(client, "m", ROWS, Options(concurrency=1))) == ROWS


def test_a_model_that_refuses_everything_stops_the_run_unless_told_to_keep_going():
    client = failing(RefusedError("unknown parameter", 400), range(10**6))
    with pytest.raises(
        BulkError, match=r"none of 104 rows, starting at line 1\. unknown parameter"
    ):
        next(infer_rows(client, "m", ROWS))
    results = infer_rows(client, "m", ROWS, Options(keep_going=True))
    assert texts(results) == ["unknown parameter"] * 200


def test_an_optional_input_is_sent_only_for_the_rows_that_have_it():
    client = Mirror(("x", "FP32", (-1, 2)), ("mask", "BOOL", (-1, 2), True))
    rows = [np.ones(2), {"x": [3, 4], "mask": np.array([True, False])}, {"x": [5, 6], "mask": ""}]
    assert [result.output for result in infer_rows(client, "m", rows)] == [
        {"x_out": [1, 1]},
        {"x_out": [3, 4], "mask_out": [True, False]},
        {"x_out": [5, 6]},
    ]


@pytest.mark.parametrize("status", [401, 402, 424])
def test_a_wrong_key_or_a_refusal_to_wake_is_not_retried(status):
    client = failing(RefusedError("wrong key", status), range(10**6))
    with pytest.raises(BulkError, match="wrong key"):
        list(infer_rows(client, "m", ROWS, Options(concurrency=1)))
    assert len(client.requests) == 1


def test_async_results_come_while_the_source_waits_for_them():
    async def run():
        answered = asyncio.Event()

        async def source():
            yield "first"
            await answered.wait()
            for row in ROWS:
                yield row

        results = []
        async for result in ainfer_rows(Mirror(), "m", source(), Options(concurrency=1)):
            results.append(result)
            answered.set()
        return results

    assert texts(asyncio.run(asyncio.wait_for(run(), 60))) == ["first", *ROWS]


def test_an_async_sources_own_error_reaches_the_caller():
    async def source():
        yield "first"
        raise KeyError("mine")

    async def run():
        return [result async for result in ainfer_rows(Mirror(), "m", source())]

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(run())
