"""A client whose server is a function, for faults that a real one cannot be made to show."""

import csv
import json
from pathlib import Path

from tritonup.bulk import Options, infer_file
from tritonup.client import Client, Signature, TensorSpec

MODELS = Path(__file__).parent / "models"
TEXT = ("text", "BYTES", (-1, 1))


class Mirror(Client):
    """Answers with its inputs, as `NAME_out`. `before` sees each request first, and may raise."""

    def __init__(self, *inputs, before=lambda first: None, batch=8):
        specs = tuple(TensorSpec(*spec) for spec in inputs or [TEXT])
        outputs = tuple(TensorSpec(f"{s.name}_out", s.datatype, s.shape) for s in specs)
        self._signature = Signature("m", specs, outputs, batched=True, max_batch_size=batch)
        self.before, self.requests = before, []

    def signature(self, model, *, version=""):
        return self._signature

    def infer(self, model, inputs, **options):
        self.requests.append(inputs)
        self.before(next(iter(inputs.values())).ravel().tolist())
        return {f"{name}_out": array for name, array in inputs.items()}

    def stream(self, model, body, *, version=""):
        raise AssertionError("This model does not stream.")

    def close(self):
        pass


class Talker(Mirror):
    """A language model whose answer is `reply(prompt)`, and by default the prompt itself."""

    def __init__(self, reply=lambda prompt: prompt):
        inputs = (TensorSpec("text_input", "BYTES", (1,)),)
        outputs = (TensorSpec("text_output", "BYTES", (-1,)),)
        self._signature = Signature("m", inputs, outputs, decoupled=True)
        self.reply, self.requests = reply, []

    def stream(self, model, body, *, version=""):
        self.requests.append(body)
        yield {"text_output": self.reply(body["text_input"])}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def records(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def seen(folder, name, content, *inputs, **options):
    """What the model got for each row of a file, or `!line: error`."""
    source, target = folder / name, folder / "out.jsonl"
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    target.unlink(missing_ok=True)
    infer_file(Mirror(*inputs), "m", source, target, Options(**options))
    return [
        f"!{one['line']}: {one['error']}"
        if "error" in one
        else _lone([_lone(value) for value in one["output"].values()])
        for one in records(target)
    ]


def _lone(values):
    return values[0] if len(values) == 1 else values
