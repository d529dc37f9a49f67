"""The command and the library against the real Triton, deployed by Pulumi."""

import asyncio
import json
import os
import pty
import shutil
import signal
import subprocess
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import psutil
import pytest

from tests.support.project import Project
from tests.support.triton import free_ports, wait_for
from tests.tritonup.bulk.support import MODELS, records
from tritonup.bulk import Options, infer_rows
from tritonup.bulk.arrow import load_pyarrow
from tritonup.client import connect
from tritonup.client.values import parse_value, to_json, to_stream_request
from tritonup.errors import InferenceError

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bulk"))
    shutil.rmtree(project.models)
    shutil.copytree(MODELS, project.models)
    project.init_stack("local", port=free_ports(), models=None)
    try:
        project.up("local")
        project.known = project.outputs("local")
        yield project
    finally:
        project.destroy("local")


@pytest.fixture
def client(project):
    with connect(project.known) as client:
        yield client


@contextmanager
def started(project, *arguments, **streams):
    command = ["tritonup", "infer", "--stack", "local", *map(str, arguments)]
    env = project.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=project.path, env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def stalling_rows(folder, count, stall):
    """A file whose row number `stall` gets no answer until `folder / "go"` exists."""
    rows = [f"wait {folder / 'go'}" if n == stall else f"row {n}" for n in range(1, count + 1)]
    (folder / "in.txt").write_text("\n".join(rows))
    return rows, ("shout", "--input", folder / "in.txt", "--output", folder / "out.jsonl")


def written(folder):
    return (folder / "out.jsonl").exists() and (folder / "out.jsonl").read_bytes().count(b"\n")


def test_batches_fill_and_a_row_that_spoils_its_batch_fails_alone(client):
    rows = [f"row {number}" for number in range(600)]
    rows[3], rows[300], rows[301] = "poison", "invalid", "poison"

    # One row to a request, so that only Triton's own batching brings rows together.
    for options in (Options(), Options(batch_size=1)):
        results = list(infer_rows(client, "shout", rows, options))

        failed = {one.line - 1: one.error for one in results if one.error}
        assert list(failed) == [3, 300, 301]
        assert "poisoned" in failed[3]
        assert "no good" in failed[300]
        good = [one for one in results if not one.error]
        assert [one.output["loud"] for one in good] == [[r.upper()] for r in rows if "row" in r]
        assert max(one.output["batch"][0] for one in good) == 8


def test_a_run_resumes_after_kill_9_and_ctrl_c_with_each_row_once(project, tmp_path):
    rows, arguments = stalling_rows(tmp_path, 3000, stall=2001)
    with started(project, *arguments, "--concurrency", 1) as run:
        wait_for(lambda: written(tmp_path) == 2000)
        run.kill()
    os.truncate(tmp_path / "out.jsonl", (tmp_path / "out.jsonl").stat().st_size - 7)

    screen, terminal = pty.openpty()
    with started(project, *arguments, stderr=terminal) as run, os.fdopen(screen, "rb", 0) as shown:
        os.close(terminal)
        text = b""
        while b"1,999 of 3,000 rows, 0 failed" not in text:
            text += shown.read(4096)
        run.send_signal(signal.SIGINT)
        while b"The same command resumes it" not in text:
            text += shown.read(4096)
        assert run.wait(120) == 130

    (tmp_path / "go").touch()
    summary = json.loads(project.tritonup("infer", *arguments, "--json").stdout)
    assert (summary["rows"], summary["resumed"], summary["failed"]) == (3000, 1999, 0)
    assert [(one["line"], one["output"]["loud"]) for one in records(tmp_path / "out.jsonl")] == [
        (line, [row.upper()[:100]]) for line, row in enumerate(rows, 1)
    ]


def test_a_parquet_output_resumes_after_kill_9(project, tmp_path):
    arrow = load_pyarrow()
    rows, (*arguments, _) = stalling_rows(tmp_path, 300, stall=201)
    target, journal = tmp_path / "out.parquet", tmp_path / "out.parquet.partial"
    with started(project, *arguments, target, "--concurrency", 1) as run:
        wait_for(lambda: journal.exists() and journal.read_bytes().count(b"\n") == 200)
        run.kill()
    assert not target.exists()

    (tmp_path / "go").touch()
    summary = json.loads(project.tritonup("infer", *arguments, target, "--json").stdout)
    assert (summary["rows"], summary["resumed"]) == (300, 200)
    loud = arrow.parquet.read_table(target)["loud"].to_pylist()
    assert loud == [row.upper()[:100] for row in rows]


@pytest.mark.parametrize(
    ("more", "sent"),
    [
        ((), "user: a.txt: Hi assistant:"),
        pytest.param(("--no-chat",), "a.txt: Hi", marks=pytest.mark.exhaustive),
    ],
)
def test_a_prompt_gets_the_chat_template_unless_that_is_turned_off(project, tmp_path, more, sent):
    (tmp_path / "a.txt").write_text("Hi")
    prompt = ("--prompt", "{path}: {text}")
    done = project.tritonup("infer", "parrot", "--input", tmp_path / "*.txt", *prompt, *more)
    assert json.loads(done.stdout)["output"] == {"text_output": sent}


def test_piped_conversations_get_the_models_template_and_a_bad_row_sets_the_status(project):
    turns = [{"role": "system", "content": "Own."}, {"role": "user", "content": "Hi"}]
    rows = [{"prompt": "Why?"}, {"messages": turns}, {"prompt": 3}]
    done = project.tritonup(
        *("infer", "parrot", "--input", "-", "--format", "jsonl", "--system", "Be brief."),
        input="\n".join(map(json.dumps, rows)),
        check=False,
    )
    first, second, third = map(json.loads, done.stdout.splitlines())
    assert first["output"] == {"text_output": "system: Be brief. user: Why? assistant:"}
    assert second["output"] == {"text_output": "system: Own. user: Hi assistant:"}
    assert "A conversation is a text" in third["error"]
    assert (done.code, "1 failed" in done.stderr) == (1, True)


def test_a_chat_answer_appears_before_it_has_ended(project, tmp_path):
    prompt = f"Hello {tmp_path / 'go'}"
    with started(project, "parrot", prompt, "--chat", stdout=subprocess.PIPE) as run:
        assert run.stdout.read(12) == b"user: Hello "
        assert run.poll() is None
        (tmp_path / "go").touch()
        assert run.stdout.read().decode() == f"{tmp_path / 'go'} assistant:\n"


def test_a_decoupled_model_gives_each_of_its_responses(project, client):
    assert project.tritonup("infer", "countdown", "2").stdout == '{"error": 2}\n{"error": 1}\n'
    two, none, square = infer_rows(client, "countdown", [[1, 1], 0, [[[1, 1], [1, 1]]]])
    assert (two.output, none.output) == ({"error": [2, 1]}, {"error": []})
    assert "cannot carry `start` as INT32 [1, 2, 2]" in square.error
    signature = client.signature("countdown")
    with pytest.raises(InferenceError, match="over gRPC"):
        to_stream_request(signature, parse_value(signature, "[[1], [1]]"))


@pytest.mark.parametrize("binary", [True, False])
def test_a_large_bf16_tensor_makes_the_round_trip(client, binary):
    small = client.infer("mirror", parse_value(client.signature("mirror"), "[0.1, 3]"))
    assert to_json(small) == {"y": [0.10009765625, 3]}
    large = np.arange(3_000_000, dtype=np.float32).astype(ml_dtypes.bfloat16)
    assert np.array_equal(client.infer("mirror", {"x": large}, binary=binary)["y"], large)


def test_one_request_works_from_asyncio(client):
    async def run():
        answer = await client.ainfer("shout", {"text": np.array([["a"]])})
        pieces = client.agenerate("parrot", "one two", parameters={"stop": ["x"]})
        return answer["loud"].item(), [piece async for piece in pieces]

    assert asyncio.run(run()) == (b"A", ["one ", "two"])


@pytest.mark.exhaustive
def test_a_server_that_stays_down_stops_the_run_without_marking_a_row(project, tmp_path):
    rows, arguments = stalling_rows(tmp_path, 400, stall=201)
    with started(
        project, *arguments, "--patience", 0.5, "--concurrency", 1, stderr=subprocess.PIPE
    ) as run:
        wait_for(lambda: written(tmp_path) == 200)
        own_triton(project).kill()
        said = run.stderr.read().decode()
        assert run.wait() == 1
    assert "Gave up on the server after 0.5 s. Nothing answers" in said
    assert "has 200 of 400 rows. The same command resumes it." in said
    assert "stamina" not in said

    (tmp_path / "go").touch()
    project.up("local")
    project.tritonup("infer", *arguments)
    assert [one["output"]["loud"] for one in records(tmp_path / "out.jsonl")] == [
        [row.upper()[:100]] for row in rows
    ]


@pytest.mark.exhaustive
def test_a_row_that_kills_a_server_that_stays_down_is_named_with_a_way_past_it(project, tmp_path):
    (tmp_path / "in.txt").write_text("one\ntwo\ncrash\nfour\n")
    files = ("--input", tmp_path / "in.txt", "--output", tmp_path / "out.jsonl")
    command = ("infer", "shout", *files, "--patience", 0.5)
    stopped = project.tritonup(*command, "--concurrency", 1, "--batch-size", 1, check=False)
    assert "`--give-up-on 3` records the row as failed" in stopped.stderr

    project.up("local")
    assert "1 failed" in project.tritonup(*command, "--give-up-on", 3, check=False).stderr
    assert [one.get("error") or one["output"]["loud"] for one in records(files[-1])] == [
        *(["ONE"], ["TWO"], "Not sent, because of --give-up-on.", ["FOUR"]),
    ]


def own_triton(project):
    """The server whose files are in this project's own state folder."""
    (server,) = [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "tritonserver"
        and any(project.env["XDG_STATE_HOME"] in word for word in process.info["cmdline"] or ())
    ]
    return server
