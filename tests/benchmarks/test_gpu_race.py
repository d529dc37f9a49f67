"""The verdicts that only a GPU would reach, and what happens when a contender fails."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from benchmarks.gpu import apart, meters, parts, speed, work
from benchmarks.gpu.race import Contender, Goal, Race
from benchmarks.rivals import Setting
from benchmarks.wrk import Load, LoadError

_ANSWERS = np.random.default_rng(0).normal(5, 0.1, (8, 4))
_GOALS = {"servers": Goal(("a", "b"), 2, no_worse_p95=True), "loop": Goal(("c",), 0.85)}


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    """Listing them for each turn would take most of these tests' time."""
    monkeypatch.setattr(meters, "_cpu_seconds", dict)


def contender(rate, p95=10, busiest=0.1, answers=_ANSWERS):
    def run(_):
        if not rate:
            raise LoadError("it answered 500")
        return Load(rate, p95, 1, busiest)

    return Contender(lambda: answers, run)


def race(ours, **changed):
    each = {"a": [contender(10), contender(40)], "b": [contender(30)], "c": [contender(100)]}
    rivals = {
        name: {Setting(n, 8): one for n, one in enumerate(choices, 1)}
        for name, choices in (each | changed).items()
    }
    rows = Race("work", ours, rivals, work.numbers_agree, rehearse=False)
    return list(rows.run(_GOALS, time.monotonic() + 60))


def test_the_target_is_held_against_the_best_setting_of_the_faster_rival():
    servers, loop = race(contender(82))
    assert (servers.verdict, loop.verdict) == ("ok", "MISSED")
    assert "against 40/s" in servers.finding
    assert "a (2 x batch 8)" in str(servers)
    assert "profile" not in str(servers)
    assert "profile of ours" in str(loop)
    assert "profile of c" in str(loop)


@pytest.mark.parametrize(
    ("ours", "changed", "verdicts", "said"),
    [
        (contender(90, p95=11), {}, ["MISSED", "ok"], "p95 11 ms"),
        (contender(90, busiest=0.9), {}, ["FAILED", "FAILED"], "set the pace"),
        (contender(0), {}, ["FAILED", "FAILED"], "ours: LoadError: it answered 500"),
        (contender(90), {"b": [contender(0)]}, ["FAILED", "ok"], "against 40/s"),
        (contender(90), {"a": [contender(1, answers=_ANSWERS[::-1])]}, ["FAILED", "ok"], "not as"),
    ],
)
def test_a_fault_takes_only_its_own_rows(ours, changed, verdicts, said):
    rows = race(ours, **changed)
    assert [row.verdict for row in rows] == verdicts
    assert said in str(rows[0])


def test_answers_that_say_nothing_do_not_agree():
    assert not work.numbers_agree(np.ones((4, 2)), np.ones((4, 2)))[0]
    assert not work.numbers_agree(_ANSWERS * np.nan, _ANSWERS)[0]
    assert not work.texts_agree([""] * 4, [""] * 4)[0]


@pytest.mark.parametrize("cores", [1, 2, 8, 16, 192])
def test_every_rival_has_settings_on_any_host(cores):
    for part, entries in speed.RACES.items():
        chosen = speed.settings(part, cores)
        wanted = {
            name for entry in entries for goal in entry.goals.values() for name in goal.rivals
        }
        assert chosen.keys() == wanted
        assert all(one.workers > 0 and one.batch > 1 for own in chosen.values() for one in own)


def test_parts_that_all_run_late_still_each_get_time_and_end_by_the_deadline():
    steps, spent = ["weights", "correctness", *speed.RACES], 0
    for number in range(len(steps)):
        aim, limit = parts.allot(steps[number:], 480 - spent)
        assert 10 < aim <= limit
        spent += limit
    assert spent + apart.GRACE_SECONDS <= 480


@pytest.mark.integration
def test_the_gpu_is_read_from_the_later_half_of_a_turn(tmp_path, monkeypatch):
    script = (
        f"#!/bin/sh\nprintf '0\\n0\\n0\\n80\\n[N/A]\\n90\\n'\n: >{tmp_path}/read\nexec sleep 60\n"
    )
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with meters.gpu(found := []):
        while not (tmp_path / "read").exists():
            time.sleep(0.01)
    assert found == ["GPU 85% busy"]


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
class TestApart:
    def test_work_that_hangs_keeps_its_results_and_leaves_no_server(self):
        def hang():
            yield subprocess.Popen(["sleep", "600"], start_new_session=True).pid
            time.sleep(600)

        results = apart.run(hang, 2)
        server = psutil.Process(next(results))
        with pytest.raises(apart.CutOff, match="stopped after 2 s"):
            next(results)
        with suppress(psutil.NoSuchProcess):
            while server.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)

    def test_work_that_crashes_leaves_no_server(self):
        def crash():
            server = subprocess.Popen(["sleep", "600"], start_new_session=True)
            yield server.pid
            time.sleep(600)

        results = apart.run(crash, 60)
        server = psutil.Process(next(results))
        threading.Timer(0.5, server.parent().kill).start()
        with pytest.raises(apart.CutOff, match="status -9"):
            next(results)
        with suppress(psutil.NoSuchProcess):
            while server.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)

    @pytest.mark.parametrize(
        ("fail", "said"),
        [(lambda: os.kill(os.getpid(), signal.SIGKILL), "status -9"), (lambda: 1 / 0, "by zero")],
    )
    def test_work_that_fails_says_why(self, fail, said):
        with pytest.raises(apart.CutOff, match=said):
            list(apart.run(fail, 60))
