import random
from dataclasses import replace

import pytest

from tests.tritonup.wake.pretend import MONDAY, WAKE_SECONDS, Pretend
from tritonup.wake import state as pauses
from tritonup.wake.keeper import ARMING_SECONDS, REST_SECONDS
from tritonup.wake.state import Phase


@pytest.fixture
def awake():
    door = Pretend()
    door.ask()
    assert door.is_open
    return door


def test_nothing_is_rented_until_a_request_asks():
    door = Pretend()
    door.wait(7200, step=60)
    assert door.rented == []


def test_many_requests_rent_one_gpu_which_goes_when_idle():
    door = Pretend()
    for _ in range(100):
        door.ask(seconds=5)
    assert (door.rented, door.is_open) == (["one"], True)
    door.wait(600)
    assert (door.state.phase, door.servers_now, door.is_open) == (Phase.ASLEEP, {}, False)
    door.wait(600)
    assert door.rented == ["one"]


def test_a_long_request_keeps_the_gpu(awake):
    awake.running = True
    awake.wait(7200, step=30)
    awake.running = False
    awake.wait(590)
    assert awake.is_open


def test_a_request_that_slips_in_as_the_door_shuts_keeps_the_gpu(awake):
    def shut():
        awake.is_open, awake.running = False, True

    awake.shut = shut
    awake.wait(700)
    assert awake.is_open and awake.servers_now


def test_a_request_during_the_deletion_wakes_the_next_gpu(awake):
    delete = awake.delete

    def delete_and_ask(*arguments):
        delete(*arguments)
        awake.bell = True

    awake.delete = delete_and_ask
    awake.wait(600 + WAKE_SECONDS + 20)
    assert (awake.rented, awake.is_open) == (["one", "one"], True)


@pytest.mark.parametrize("outcome", ["failed", "hangs"])
def test_failed_wakes_back_off_and_then_stop_until_the_owner_wakes_it(outcome):
    door = Pretend()
    door.outcome = outcome
    for _ in range(500):
        door.ask(seconds=10)
    assert (len(door.rented), door.servers_now) == (3, {})
    assert (door.state.pause.code, door.state.pause.until) == (pauses.FAILING, None)
    assert "tritonup wake" in door.told[-1]
    door.outcome = "done"
    assert door.give("wake") == ""
    assert door.is_open


def test_a_gpu_that_is_never_armed_is_deleted():
    door = Pretend()
    door.outcome = "hangs"
    door.ask(seconds=ARMING_SECONDS + 20)
    assert (door.rented, door.servers_now) == (["one"], {})


def test_no_stock_is_tried_again_for_as_long_as_requests_come():
    door = Pretend()
    door.outcome = "not-rented"
    for _ in range(100):
        door.ask(seconds=10)
    door.outcome = "done"
    for _ in range(20):
        door.ask(seconds=10)
    assert door.is_open and len(door.told) == 1


def test_a_used_month_is_told_once_and_new_terms_end_the_pause():
    door = Pretend()
    door.outcome = "month-used"
    for _ in range(300):
        door.ask(seconds=10)
    assert (door.state.pause.code, len(door.told)) == (pauses.MONTH_USED, 1)
    door.outcome = "done"
    door.keeper.agree(replace(door.keeper.terms, monthly_budget_usd=100))
    door.ask()
    assert door.is_open


@pytest.mark.parametrize("by_itself", [False, True])
def test_reaching_a_limit_does_not_wake_another_at_once(by_itself):
    door = Pretend()
    door.lasts, door.running = 1000, True
    door.ask(seconds=1000)
    if by_itself:
        door.servers_now.clear()
    for _ in range(REST_SECONDS // 10 - 2):
        door.ask(seconds=10)
    assert (door.state.pause.code, door.servers_now) == (pauses.LIMIT_REACHED, {})
    for _ in range(8):
        door.ask(seconds=10)
    assert len(door.rented) == 2


def test_a_gpu_that_is_off_is_deleted(awake):
    awake.servers_now = {key: replace(one, is_off=True) for key, one in awake.servers_now.items()}
    awake.wait(20)
    assert awake.servers_now == {} and "powered off" in awake.told[-1]


def test_a_silent_gpu_holds_requests_and_is_deleted_if_that_lasts(awake):
    awake.running, awake.healthy = True, False
    awake.wait(300)
    assert not awake.is_open and awake.servers_now
    awake.healthy = True
    awake.wait(10)
    assert awake.is_open
    awake.healthy = False
    awake.wait(620)
    assert awake.servers_now == {} and "no answer" in awake.told[-1]


def test_a_server_that_it_does_not_know_is_deleted(awake):
    awake.add_server()
    awake.wait(20)
    assert list(awake.servers_now) == [awake.state.gpu.id]


def test_an_alert_stops_wakes_until_the_owner_allows_them(awake):
    awake.halted = awake.now
    for _ in range(200):
        awake.ask(seconds=10)
    assert (awake.rented, awake.servers_now) == (["one"], {})
    assert "tritonup wake" in awake.give("prove", "two")
    assert awake.give("wake") == ""
    awake.wait(300)
    assert awake.is_open


def test_an_alert_counts_even_a_moment_before_a_request():
    door = Pretend()
    door.wait(5)
    door.halted = door.now
    door.ask()
    assert door.rented == []


def test_a_deletion_is_repeated_until_the_cloud_confirms_it(awake):
    awake.cloud_is_down = True
    awake.wait(1200)
    assert not awake.is_open and len(awake.told) == 1
    awake.cloud_is_down = False
    awake.wait(20)
    assert (awake.state.phase, awake.servers_now) == (Phase.ASLEEP, {})


def test_the_awake_hours_keep_it_without_requests():
    door = Pretend(hours="weekdays 8-18 UTC")
    door.wait(8 * 3600 - 60, step=60)
    assert door.rented == []
    door.wait(10 * 3600, step=60)
    assert (door.rented, door.is_open) == (["one"], True) and door.touched > 200
    door.wait(120, step=60)
    assert door.servers_now == {}


def test_sleep_by_hand_lasts_for_the_rest_of_the_hours():
    door = Pretend(hours="daily 0-12 UTC")
    door.wait(600)
    assert door.give("sleep") == ""
    door.wait(3600, step=60)
    assert door.rented == ["one"]
    door.now = MONDAY + 86400
    door.wait(200)
    assert door.is_open


def test_sleep_spares_running_requests_unless_told_otherwise(awake):
    awake.running = True
    assert "--now" in awake.give("sleep")
    assert awake.is_open
    assert awake.give("sleep-now") == ""
    assert awake.servers_now == {}


def test_only_a_release_that_passed_its_proof_is_woken():
    door = Pretend()
    door.outcome = "failed"
    assert "did not load" in door.give("prove", "two")
    assert (door.servers_now, door.state.pause) == ({}, None)
    door.outcome = "done"
    door.ask()
    assert door.rented == ["two", "one"]
    door.outcome = "rolled-back"
    assert "did not load" in door.give("prove", "three")
    assert (door.state.release, door.is_open) == ("one", True)
    door.outcome = "done"
    assert door.give("prove", "three") == ""
    assert (door.state.release, door.rented) == ("three", ["two", "one"])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_wake_of_the_old_release_is_no_proof_of_the_new(restarts):
    door = Pretend()
    if restarts:
        assert door.give("prove", "two", seconds=60) is None
        door.restart()
    else:
        door.ask(seconds=60)
        assert door.give("prove", "two", seconds=5) is None
    while door.state.release == "one":
        door.wait(5)
    assert door.deployed[-2:] == ["one", "two"] and list(door.state.answers.values()) == [""]


def test_sleep_at_the_end_of_a_wake_does_delete_the_gpu():
    door = Pretend()
    door.ask(seconds=WAKE_SECONDS - 5)
    assert (door.give("sleep", seconds=30), door.servers_now) == ("", {})


def test_sleep_now_ends_a_proof():
    door = Pretend()
    door.give("prove", "two", seconds=50)
    assert (door.give("sleep-now", seconds=5), door.servers_now) == ("", {})
    door.wait(300)
    assert (door.state.release, door.rented) == ("one", ["two"])


def test_failures_between_wakes_that_served_to_their_limit_do_not_add_up():
    door = Pretend()
    door.lasts = 300
    for door.outcome in ("failed", "done") * 3:
        door.ask(seconds=REST_SECONDS + 400)
    assert (len(door.rented), door.state.pause) == (6, None)


@pytest.mark.parametrize(("after", "rented"), [(10, 2), (60, 1)])
def test_a_restart_keeps_a_waking_gpu_only_if_it_is_guarded(after, rented):
    door = Pretend()
    door.ask(seconds=after)
    door.restart()
    for _ in range(20):
        door.ask(seconds=10)
    assert (len(door.rented), len(door.servers_now), door.is_open) == (rented, 1, True)


@pytest.mark.parametrize("seed", range(40))
def test_whatever_happens_there_is_one_gpu_at_most_and_none_in_the_end(seed):
    draw, door = random.Random(seed), Pretend()
    outcomes = ("done", "done", "failed", "hangs", "rolled-back", "not-rented", "month-used")
    events = [
        lambda: door.ask(seconds=5),
        lambda: door.ask(seconds=5),
        lambda: setattr(door, "outcome", draw.choice(outcomes)),
        lambda: setattr(door, "running", draw.random() < 0.5),
        lambda: setattr(door, "healthy", draw.random() < 0.8),
        lambda: setattr(door, "cloud_is_down", draw.random() < 0.3),
        lambda: setattr(door, "lasts", draw.choice([None, 50, 500])),
        lambda: setattr(door, "halted", door.now if draw.random() < 0.2 else door.halted),
        lambda: door.give(draw.choice(["wake", "sleep", "sleep-now", "prove"]), str(door.now), 5),
        door.servers_now.clear,
        door.restart,
    ]
    for _ in range(80):
        draw.choice(events)()
        door.wait(draw.choice([0, 10, 60, 300]), step=10)
        assert len(door.servers_now) <= 1
        assert door.state.release in ("one", *door.deployed)
        assert not door.is_open or door.state.phase == Phase.AWAKE
    door.running = door.cloud_is_down = False
    door.wait(3 * 3600, step=60)
    while door.orders():
        door.wait(3 * 3600, step=60)
    assert (door.servers_now, door.state.phase, door.cut_off) == ({}, Phase.ASLEEP, 0)
