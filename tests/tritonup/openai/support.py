"""The front, run from its shipped files as a server runs it, and a plain HTTP client for it."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.triton import free_ports, wait_for
from tritonup.http_session import Session
from tritonup.openai import shipping

HELLO = [{"role": "user", "content": "Hi"}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}
TIME = {"type": "function", "function": {"name": "time"}}
# Our own, in the manner of Qwen's and of Llama 3's.
TAGGED_TEMPLATE = (
    "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>{% endfor %}[assistant]{% if think is false %}(no thought){% endif %}"
)
BARE_TEMPLATE = (
    "{{ bos_token }}{% for tool in tools or [] %}{{ tool | tojson(indent=1) }}{% endfor %}"
    "{% for m in messages %}"
    "{% if m.role == 'assistant' and loop.first %}{{ raise_exception('User first.') }}{% endif %}"
    "[{{ m.role }}]{% if 'tool_calls' in m %}"
    "{% if m.tool_calls | length > 1 %}{{ raise_exception('One call.') }}{% endif %}"
    '{"name": "{{ m.tool_calls[0].function.name }}", '
    '"parameters": {{ m.tool_calls[0].function.arguments | tojson }}}'
    "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}[assistant]"
)


class Api:
    def __init__(self, url, key=""):
        self.url = url
        self.session = Session(url, key, None)

    def send(self, method, path, timeout=120, **options):
        return self.session.request(method, self.url + path, timeout=timeout, **options)

    def post(self, path, **body):
        return self.send("POST", path, json=body)

    def ok(self, path, **body):
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, model="chat", messages=HELLO, **more):
        return self.ok("/v1/chat/completions", model=model, messages=messages, **more)

    def try_chat(self, model="chat", messages=HELLO, **more):
        return self.post("/v1/chat/completions", model=model, messages=messages, **more)

    def open(self, path="/v1/chat/completions", **body):
        """A stream that has begun."""
        body = {"model": "chat", "stream": True} | body
        body |= {"messages": HELLO} if "chat" in path and "messages" not in body else {}
        response = self.send("POST", path, json=body, stream=True)
        assert response.status_code == 200, response.text
        assert response.headers["Content-Type"] == "text/event-stream"
        return response

    def events(self, path="/v1/chat/completions", **body):
        return read_events(self.open(path, **body))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.send("GET", "/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        wanted = f"tritonup_openai_{name}"
        return sum(
            s.value for s in samples if s.name == wanted and labels.items() <= s.labels.items()
        )


def read_events(response):
    lines = response.content.split(b"\n")
    data = [line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: ")]
    return ["[DONE]" if one == b"[DONE]" else json.loads(one) for one in data]


def deltas(events, index=0):
    choices = (choice for event in events if "choices" in event for choice in event["choices"])
    return [choice["delta"] for choice in choices if choice["index"] == index]


def said(events, index=0):
    return "".join(delta.get("content") or "" for delta in deltas(events, index))


def refusal(response):
    """Its status, parameter and code."""
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["param"], error["code"]


def message(response):
    return response.json()["error"]["message"]


class Running(Api):
    def __init__(self, folder, port, process):
        super().__init__(f"http://127.0.0.1:{port}")
        self.folder, self.port, self.process = folder, port, process

    @property
    def log(self):
        return (self.folder / "log").read_text()


def write_settings(folder, settings):
    (folder / "settings.new").write_text(json.dumps(settings))
    (folder / "settings.new").replace(folder / "settings.json")


@contextmanager
def front(folder, triton, repository, *, port=None, python=sys.executable, more=(), **settings):
    folder, port = Path(folder), port or free_ports()
    for path, content in shipping.files().items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    write_settings(folder, settings)
    command = [python, "-m", "tritonup.openai", "--triton", triton, "--port", str(port)]
    command += ["--repository", repository, "--settings", "settings.json", *more]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    running = Running(folder, port, process)
    try:
        wait_for(lambda: "listens" in running.log or process.poll() is not None)
        assert process.poll() is None, running.log
        yield running
    finally:
        running.session.close()
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        process.kill()
        process.wait()
