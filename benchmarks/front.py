"""The OpenAI front against Triton's own routes, with the same models and the same work."""

import base64
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import requests

from benchmarks.endpoint import CLIENTS, Endpoint
from benchmarks.ours import Ours
from benchmarks.verdict import Figure, in_turns, judge, require_close
from benchmarks.workloads import reviews, stories
from tests.support.triton import free_ports, wait_for
from tritonup.bench.load import Reply, Send, measure
from tritonup.bench.transports import open_session

_SYSTEM = "Go on."
# SmolLM2's template. The row checks that both sides count the same prompt.
_CHAT = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
_GREEDY = {"temperature": 0, "ignore_eos": True}
_LIST = 32
# A turn lasts three of the longest answers, so on a CPU they must be short.
_STORIES = [(prompt, tokens // 4) for prompt, tokens in stories()]


def front_chat(ours: Ours) -> bool:
    """Tokens a second, streamed. Each p95 is of the time to the first token."""
    theirs = [
        {"text_input": _CHAT.format(_SYSTEM, prompt), "stream": True}
        | {"return_num_output_tokens": True, "parameters": _GREEDY | {"max_tokens": tokens}}
        for prompt, tokens in _STORIES
    ]
    system = {"role": "system", "content": _SYSTEM}
    bodies = [
        {"model": "smollm", "messages": [system, {"role": "user", "content": prompt}]}
        | {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": tokens}
        | _GREEDY
        for prompt, tokens in _STORIES
    ]
    direct = _Stream(ours.outputs, "/v2/models/smollm/generate_stream", theirs)
    with _front(ours) as outputs:
        front = _Stream(outputs, "/v1/chat/completions", bodies)
        _require_same_work(front, direct)
        figures = {}
        for clients, seconds, rounds in ((1, 2, 3), (CLIENTS, 5, 3)):
            sides = {"front": front, "direct": direct}
            runs = {name: partial(side.load, seconds, clients) for name, side in sides.items()}
            figures[clients] = in_turns(runs, rounds).values()
    title = "chat through the front at {}, against Triton's stream; p95 is to the first token"
    judge(title.format("one client"), *figures[1])
    return judge(title.format(f"{CLIENTS} clients"), *figures[CLIENTS], 0.95)


def front_embeddings(ours: Ours) -> bool:
    """Requests a second, in base64 as the `openai` client asks: of one text, and of a list."""
    met = True
    with _front(ours) as outputs:
        for size, clients in ((1, CLIENTS), (_LIST, 8)):
            texts = reviews()
            lists = [texts[start : start + size] for start in range(0, len(texts), size)]
            bodies = [{"model": "embed", "input": x, "encoding_format": "base64"} for x in lists]
            front = Endpoint(outputs, "/v1/embeddings", bodies)
            text = {"name": "text", "datatype": "BYTES", "shape": [size, 1]}
            theirs = [{"inputs": [text | {"data": each}]} for each in lists]
            expected = Endpoint(ours.outputs, "/v2/models/embed/infer", theirs).answers(4)
            vectors = [answer["outputs"][0]["data"] for answer in expected]
            require_close("the front", list(map(_vectors, front.answers(4))), vectors, 0.02)
            # Triton is at its fastest when it need not write the numbers as text.
            binary = [body | {"parameters": {"binary_data_output": True}} for body in theirs]
            direct = _Unread(ours.outputs, "/v2/models/embed/infer", binary)
            sides = {"front": _Unread(outputs, front.path, bodies), "direct": direct}
            runs = {name: partial(side.load, 2.5, clients) for name, side in sides.items()}
            in_turns(runs, 1)  # The first pass at each size compiles kernels.
            title = f"embeddings through the front, {size} a request, {clients} clients"
            met &= judge(
                f"{title}, against Triton's route", *in_turns(runs, 5, seconds=35).values(), 0.9
            )
    return met


@dataclass(frozen=True)
class _Unread(Endpoint):
    """Takes each answer in without parsing it, since the two sides' differ in form."""

    async def _post(self, session: Any, body: bytes) -> Any:
        async with _posted(self, session, body) as response:
            await response.read()
        return {}


@dataclass(frozen=True)
class _Stream(Endpoint):
    """Server-sent events, in Triton's form or in OpenAI's."""

    def _load(self, seconds: float, clients: int) -> Figure:
        encoded = [json.dumps(body).encode() for body in self.bodies]

        @asynccontextmanager
        async def transport(clients: int) -> AsyncIterator[Send]:
            async def send(number: int) -> Reply:
                heard = await self._post(session, encoded[number % len(encoded)])
                return Reply(heard.tokens, heard.first_at)

            async with open_session(self.outputs) as session:
                yield send

        load = measure(transport, clients, seconds)
        return Figure(load.rate, load.first_token.p95)

    async def _post(self, session: Any, body: bytes) -> "_Heard":
        heard = _Heard()
        async with _posted(self, session, body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    heard.add(json.loads(line[6:]))
        return heard


@dataclass
class _Heard:
    text: str = ""
    tokens: int = 0
    prompt_tokens: int = 0
    first_at: float | None = None

    def add(self, event: Mapping[str, Any]) -> None:
        if "error" in event:
            raise RuntimeError(f"A stream failed: {event['error']}")
        if usage := event.get("usage"):
            self.tokens, self.prompt_tokens = usage["completion_tokens"], usage["prompt_tokens"]
        elif choices := event.get("choices"):
            self.text += choices[0]["delta"].get("content") or ""
        else:
            self.text += event["text_output"]
            self.tokens += event["num_output_tokens"]
            self.prompt_tokens = event.get("num_input_tokens", 0)
        if self.text and not self.first_at:
            self.first_at = time.perf_counter()


@asynccontextmanager
async def _posted(endpoint: Endpoint, session: Any, body: bytes) -> AsyncIterator[Any]:
    url, headers = endpoint.outputs["httpUrl"] + endpoint.path, {"Content-Type": "application/json"}
    async with session.post(url, data=body, headers=headers) as response:
        if response.status != 200:
            raise RuntimeError(f"{url} answered {response.status}: {await response.text():.500}")
        yield response


def _require_same_work(front: _Stream, direct: _Stream) -> None:
    """One at a time, since in bfloat16 the rest of a batch can change a close choice of token."""
    counted = _Stream(
        direct.outputs, direct.path, [direct.bodies[0] | {"return_num_input_tokens": True}]
    )
    ours, theirs = (
        (each.text, each.tokens, each.prompt_tokens)
        for side in (front, counted)
        for each in side.answers(1)
    )
    if ours != theirs:
        raise SystemExit(f"The front's answer differs from Triton's: {ours} and {theirs}")


def _vectors(answer: Mapping[str, Any]) -> Any:
    return np.frombuffer(b"".join(base64.b64decode(x["embedding"]) for x in answer["data"]), "<f4")


@contextmanager
def _front(ours: Ours) -> Iterator[dict[str, Any]]:
    """A front of its own beside the stack's Triton, on loopback as on a host."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text("{}")
        url = f"http://127.0.0.1:{(port := free_ports())}"
        options = {"triton": ours.outputs["grpcUrl"], "repository": ours.server.folder / "live"}
        options |= {"settings": Path(folder, "settings.json"), "port": port, "drain-seconds": 1}
        command = [sys.executable, "-m", "tritonup.openai"]
        command += [f"--{name}={value}" for name, value in options.items()]
        server = subprocess.Popen(command, env=ours.project.env, start_new_session=True)

        def listens() -> bool:
            if server.poll() is not None:
                raise SystemExit("The front did not start.")
            with suppress(requests.ConnectionError):
                return requests.get(f"{url}/health", timeout=10).ok
            return False

        try:
            wait_for(listens, 60)
            yield {"httpUrl": url}
        finally:
            server.terminate()
            server.wait(60)
