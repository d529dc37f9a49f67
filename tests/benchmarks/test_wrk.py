"""A load with any bad answer must give no figure."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks import wrk

_THREADS = ["thread 600 0 3000 1.5 2.0 0.2\n", "thread 400 0 1500 1.5 1.9 0.5\n"]
_OWN_REPORT = ["Running 1m test @ http://127.0.0.1:1/x\n", "  2 threads and 8 connections\n"]


def test_the_threads_add_up():
    load = wrk.parse([*_OWN_REPORT, *_THREADS, "total 0 12500\n"], 2)
    assert load == wrk.Load(rate=2250, p95_ms=12.5, answered=1000, busiest=0.25)


def test_tokens_count_over_the_time_that_clients_were_there():
    assert wrk.parse([*_THREADS, "total 0 12500\n"], 2, counted=True).rate == 3000


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["refusal 429 slow down\n", "thread 9 2 7 1 1 0\n", "total 0 5\n"], "2 .* 429 slow down"),
        (["thread 9 0 9 1 1 0\n", "total 3 5\n"], "3 socket errors"),
        (["total 0 5\n"], "got no answer"),
        (["unable to connect to 127.0.0.1:1 Connection refused\n"], "Connection refused"),
    ],
)
def test_a_failure_is_named(lines, message):
    with pytest.raises(wrk.LoadError, match=message):
        wrk.parse(lines, 1)


@pytest.fixture
def echo():
    """It answers with the body, keeps it in `seen`, and redirects or drops two special ones."""

    class Echo(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            server.seen.append(body := self.rfile.read(int(self.headers["Content-Length"])))
            self.close_connection = body == b"drop"
            if not self.close_connection:
                self.send_response_only(302 if body == b"move" else 200)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/echo"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.integration
@pytest.mark.exhaustive
def test_every_request_sent_is_answered_and_counted(echo):
    bodies = [b"two\nlines", b"\0\xff", b"{}"]
    load = wrk.load(echo.url, bodies, 0.3, 4)
    assert load.answered == len(echo.seen)
    assert set(echo.seen) == set(bodies)


@pytest.mark.integration
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("body", "message"),
    [(b"move", "302 move"), (b"drop", "socket errors"), (b'{"error": 1}', '200 {"error": 1}')],
)
def test_a_bad_answer_among_good_ones_fails_the_load(echo, body, message):
    with pytest.raises(wrk.LoadError, match=message):
        wrk.load(echo.url, [b'{"tokens": 5}', body], 0.3, 4, counter="tokens")
