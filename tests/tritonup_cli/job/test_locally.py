"""`tritonup run` on the `local` target, with the real Pulumi and Triton."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import termios
from contextlib import suppress

import psutil
import pytest

from tests.support.environment import BIN
from tests.support.project import Project
from tests.support.triton import free_ports
from tests.tritonup.guard.support import until
from tests.tritonup_cli.job.support import Started, add_model, answers, write_rows

pytestmark = pytest.mark.integration
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    add_model(project)
    project.init_stack("local", models=["shout"], port=free_ports())
    yield project
    if tritons(project):
        project.pulumi("cancel", "--yes")
        project.destroy("local")


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def tritons(project):
    commands = (one.info["cmdline"] or [""] for one in psutil.process_iter(["cmdline"]))
    return [c for c in commands if "tritonserver" in c[0] and str(project.workdir) in " ".join(c)]


def history(project):
    return [one["kind"] for one in json.loads(project.pulumi("stack", "history", "-j").stdout)]


def load_slowly(project, gate):
    """The model, and so `pulumi up`, then waits for the gate. Returns whether it is waiting."""
    reached = gate.with_name("loading")
    with (project.models / "shout/1/model.py").open("a") as code:
        code.write(
            f"\n\nPath({str(reached)!r}).touch()\n"
            f"while not Path({str(gate)!r}).exists():\n    time.sleep(0.05)\n"
        )
    return reached.exists


def test_from_cron_a_file_with_a_bad_row_is_finished_and_no_server_is_left(project):
    job = write_rows(project, "rows", "one", "invalid", "three")
    kept = ("HOME", "XDG_STATE_HOME", "PULUMI_BACKEND_URL", "PULUMI_HOME", "XDG_CACHE_HOME")
    bare = {name: project.env[name] for name in kept if name in project.env}

    def from_cron(*more, **env):
        env |= bare | {"PATH": "/usr/bin:/bin"}
        command = [BIN / "tritonup", *job, *more]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, cwd=project.path, env=env, start_new_session=True, **options)

    refused = from_cron()
    assert (refused.returncode, history(project)) == (1, [])
    assert "PULUMI_CONFIG_PASSPHRASE" in refused.stderr

    passphrase = {"PULUMI_CONFIG_PASSPHRASE": project.env["PULUMI_CONFIG_PASSPHRASE"]}
    done = from_cron(**passphrase)
    assert done.returncode == 3, done.stderr
    assert "Rows:     3\nFailed:   1 " in done.stdout
    assert (answers(project, "rows"), tritons(project)) == (["ONE", None, "THREE"], [])

    again = from_cron("--json", **passphrase)
    report = json.loads(again.stdout)
    assert (again.returncode, report["resumed"], report["server"]) == (3, 3, "none")
    assert history(project) == ["destroy", "update"]


@exhaustive
def test_what_would_stop_a_job_is_refused_before_pulumi_runs(project):
    write_rows(project, "rows", "one")
    (project.path / "two.csv").write_text("a,b\n1,2\n")
    (project.path / "numbers.jsonl").write_text('{"text": [1, 2]}\n')
    (project.path / "mine.jsonl").write_text("precious\n")
    for model, source, target, more, code, words in [
        ("shuot", "rows.csv", "out.csv", (), 1, "Did you mean `shout`?"),
        ("shout", "rows.csv", "out.csv", ("--version", "2"), 1, "no version 2"),
        ("shout", "absent.csv", "out.csv", (), 1, "absent.csv"),
        ("shout", "two.csv", "out.csv", (), 1, "`text`"),
        ("shout", "numbers.jsonl", "out.csv", (), 1, "fits the model"),
        ("shout", "rows.csv", "absent/out.csv", (), 1, "absent/out.csv"),
        ("shout", "rows.csv", "mine.jsonl", (), 1, "will not overwrite"),
        ("shout", "-", "out.csv", (), 2, "not a pipe"),
        ("shout", "rows.csv", "-", (), 2, "--output FILE"),
        ("shout", "rows.csv", "out.csv", ("--api-price", "1/2"), 2, "need --estimate"),
    ]:
        said = project.tritonup(
            "run", model, "--input", source, "--output", target, *more, check=False
        )
        assert (said.code, words in said.output) == (code, True), said.output
    assert (history(project), list(project.path.glob("out*"))) == ([], [])


@exhaustive
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_repeated_signals_stop_the_rows_but_not_the_deletion_and_the_job_resumes(
    project, gate, number
):
    arguments = write_rows(project, "rows", "one", f"wait {gate}", "three")
    with Started(project, *arguments) as job:
        job.until(lambda: answers(project, "rows"))
        job.signal(number)
        job.until("Stopping the server")
        gate.touch()
        while tritons(project):
            job.signal(number)
            job.until("Already stopping")
        report = job.report(128 + number)
    assert (report["finished"], report["done"], report["server"]) == (False, 1, "deleted")
    with Started(project, *arguments) as job:
        assert job.report(0)["resumed"] == 1
    assert answers(project, "rows")[::2] == ["ONE", "THREE"]


@exhaustive
@pytest.mark.parametrize("during", ["up", "rows", "deletion"])
def test_a_closed_terminal_leaves_no_server(project, gate, during):
    reached = {
        "up": load_slowly(project, gate) if during == "up" else None,
        "rows": lambda: answers(project, "rows"),
        "deletion": lambda: b"Stopping the server" in shown,
    }[during]
    rows = ["one", f"wait {gate}"] if during == "rows" else ["one"]
    window, terminal = pty.openpty()
    os.set_blocking(window, False)
    shown = bytearray()

    def watched():
        with suppress(BlockingIOError):
            shown.extend(os.read(window, 4096))
        return reached()

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    streams["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    with Started(project, *write_rows(project, "rows", *rows), **streams) as job:
        os.close(terminal)
        job.until(watched)
        os.close(window)
        if during == "rows":
            until(lambda: history(project) and "destroy" in children(job))
            gate.touch()
        # Work that was finished stays finished.
        assert job.process.wait(300) == (0 if during == "deletion" else 128 + signal.SIGHUP)
    assert (tritons(project), history(project)[0]) == ([], "destroy")


def children(job):
    with suppress(psutil.Error):
        return [
            word for one in psutil.Process(job.process.pid).children() for word in one.cmdline()
        ]
    return []


@exhaustive
def test_a_job_whose_reader_has_gone_finishes(project):
    reader, writer = os.pipe()
    os.close(reader)
    with Started(project, *write_rows(project, "rows", "a"), stdout=writer, stderr=writer) as job:
        os.close(writer)
        assert job.process.wait(300) == 0
    assert (answers(project, "rows"), tritons(project)) == (["A"], [])


@exhaustive
@pytest.mark.parametrize("with_pulumi", [True, False])
def test_the_next_job_takes_over_from_one_that_was_killed_during_up(project, gate, with_pulumi):
    loading, arguments = load_slowly(project, gate), write_rows(project, "rows", "one")
    with Started(project, *arguments) as dead:
        dead.until(loading)
        dead.kill(with_children=with_pulumi)
    assert "pending_operations" in project.export("local")
    with Started(project, *arguments) as job:
        job.until("Clearing the lock" if with_pulumi else "Waiting for the stack")
        gate.touch()
        assert job.report(0)["server"] == "deleted"
    assert ("Clearing the lock" in job.said) is with_pulumi
    assert (answers(project, "rows"), tritons(project)) == (["ONE"], [])
    assert "pending_operations" not in project.export("local")


@exhaustive
def test_jobs_that_start_at_once_share_a_server_which_goes_with_the_last(project, gate):
    late = gate.with_name("late")
    # Two instances, so that one job's held row does not hold the other's.
    with (project.models / "shout/config.pbtxt").open("a") as config:
        config.write("instance_group { count: 3 kind: KIND_CPU }\n")
    short = write_rows(project, "short", "a", f"wait {gate}")
    long = write_rows(project, "long", "b", f"wait {late}", "c")
    config = project.models / "shout/config.pbtxt"
    config.write_text(config.read_text().replace("max_batch_size: 8", "max_batch_size: 1"))
    with Started(project, *short) as first, Started(project, *long) as second:
        first.until(lambda: answers(project, "short") and answers(project, "long"))
        twin = project.tritonup(*long, check=False)
        assert (twin.code, "Another job is writing long.jsonl" in twin.stderr) == (1, True)
        gate.touch()
        assert first.report(0)["server"] == "left to another job"
        late.touch()
        assert second.report(0)["server"] == "deleted"
    assert (answers(project, "long")[-1], tritons(project)) == ("C", [])
    assert history(project) == ["destroy", "update"]


@exhaustive
def test_a_job_that_starts_as_another_ends_gets_a_server_of_its_own(project):
    with Started(project, *write_rows(project, "first", "a")) as first:
        first.until(lambda: answers(project, "first"))
        with Started(project, *write_rows(project, "second", "b")) as second:
            assert (first.report(0)["server"], second.report(0)["server"]) == ("deleted",) * 2
    assert (answers(project, "second"), tritons(project)) == (["B"], [])


@exhaustive
def test_a_server_that_pulumi_up_made_or_took_over_is_left_alone(project, gate):
    with Started(project, *write_rows(project, "held", "a", f"wait {gate}")) as job:
        job.until(lambda: answers(project, "held"))
        project.up("local")
        gate.touch()
        assert job.report(0)["server"] == "left serving"
    with Started(project, *write_rows(project, "rows", "b")) as job:
        assert job.report(0)["server"] == "left serving"
    assert (len(tritons(project)), history(project)) == (1, ["update", "update"])


@exhaustive
def test_a_model_that_does_not_load_fails_with_its_cause_and_leaves_nothing(project):
    with (project.models / "shout/1/model.py").open("a") as code:
        code.write("\nraise ValueError('no weights today')\n")
    with Started(project, *write_rows(project, "rows", "a")) as job:
        report = job.report(1)
    assert "no weights today" in report["stoppedBecause"]
    assert (report["server"], history(project)[0]) == ("deleted", "destroy")


@exhaustive
def test_an_estimate_counts_a_language_models_tokens_and_prices_no_gpu(project):
    project.configure("local", models=["smollm"])
    (project.path / "rows.csv").write_text("text\n" + "one two three four five\n" * 40)
    trial = ("--estimate", "--sample-rows", "4", "--max-tokens", "3", "--api-price", "1000/2000")
    files = ("--input", "rows.csv", "--output", "out.csv")
    with Started(project, "run", "smollm", *files, *trial) as job:
        report = job.report(0)
    measured, projected = report["measured"], report["projected"]
    assert (measured["rows"], measured["promptTokens"], measured["outputTokens"]) == (4, 20, 12)
    assert (projected["promptTokens"], projected["outputTokens"]) == (200, 120)
    assert (projected["apiUsd"], projected["usd"]) == (pytest.approx(0.2 + 0.24), None)
    assert "this computer" in measured["hardware"]
    assert projected["minutes"] * 60 > measured["overheadSeconds"] > 0
    assert (list(project.path.glob("out*")), tritons(project)) == ([], [])

    # What the files say of its tensors is what the server says, or this could not resume.
    (project.path / "rows.csv").write_text("text\none two\n")
    for server in ("deleted", "none"):
        with Started(project, "run", "smollm", *files, "--max-tokens", "2") as job:
            assert job.report(0)["server"] == server
