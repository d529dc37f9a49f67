"""What comes between a client and its server. Every address here is this test's own socket."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tritonup.client import HttpClient
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.errors import UnreachableError

OK = b"HTTP/1.1 200 OK\r\n"
X = {"x": np.float32([1])}


@pytest.fixture(autouse=True)
def _no_proxy_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextmanager
def answering(reply, *, stall=False):
    """Answers one connection. Yields its address, and a list that gets what it heard."""
    heard, over = [], threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as connection:
                heard.append(connection.recv(65536))
                connection.sendall(reply)
                if not stall:
                    connection.shutdown(socket.SHUT_WR)
                over.wait(60)

        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard
        over.set()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_loopback_never_goes_through_a_proxy(monkeypatch, scheme):
    with answering(OK) as (proxy, at_proxy), answering(OK + b"\r\n") as (server, at_server):
        monkeypatch.setenv("ALL_PROXY", f"http://{proxy}")
        HttpClient(f"{scheme}://{server}").ready()
        assert (len(at_server), at_proxy) == (1, [])
        HttpClient(f"http://{proxy}").ready()  # So that its thread ends.


def test_a_proxy_that_refuses_is_named_without_its_password(monkeypatch):
    with answering(b"HTTP/1.1 403 Forbidden\r\n\r\n") as (proxy, heard):
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{proxy}")
        with pytest.raises(UnreachableError, match=r"add gpu\.invalid to NO_PROXY") as raised:
            HttpClient("https://gpu.invalid:8000", api_key="KEY").signature("m")
    assert heard[0].startswith(b"CONNECT gpu.invalid:8000")
    assert b"KEY" not in heard[0]
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (OK + b"\r\n<html>Sign in", UnreachableError, "other than Triton"),
        (OK + b"Content-Length: 99\r\n\r\n{", UnreachableError, "Nothing answers"),
        (b'HTTP/1.1 503 No\r\n\r\n{"error": "starting"}', RefusedError, "503: starting"),
        (b'HTTP/1.1 400 No\r\n\r\ndata: {"error": "long"}\n\n', RefusedError, "400: long$"),
    ],
    ids=["foreign", "cut", "refused", "event"],
)
def test_an_odd_answer_is_told_from_a_refusal(reply, kind, message):
    with answering(reply) as (server, _), pytest.raises(kind, match=message):
        HttpClient(f"http://{server}").infer("m", X)


@pytest.mark.parametrize("reply", [b"", OK + b"\r\n"], ids=["before", "inside"])
def test_a_stall_is_told_from_an_outage(reply):
    with answering(reply, stall=True) as (server, _), pytest.raises(TooSlowError):
        list(HttpClient(f"http://{server}", timeout=0.1).stream("m", {}))


def test_closing_hangs_up_though_the_caller_still_holds_an_error():
    """Triton waits up to 30 seconds for an open connection before it stops."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:

        def refuse():
            with listener.accept()[0] as connection:
                connection.settimeout(20)
                connection.recv(65536)
                connection.sendall(b"HTTP/1.1 400 No\r\nContent-Length: 0\r\n\r\n")
                return connection.recv(1)

        after_the_answer = pool.submit(refuse)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(RefusedError) as held, HttpClient(url) as client:
            client.signature("m")
        assert (after_the_answer.result(), held.value.status) == (b"", 400)
