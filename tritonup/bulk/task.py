"""How rows become requests, and answers become rows, for each kind of model."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tritonup.bulk.fields import Fields
from tritonup.bulk.options import BulkError, Options
from tritonup.client import Client, Signature
from tritonup.client.base import prompt_request
from tritonup.client.errors import RefusedError
from tritonup.client.values import one_step_sequence, to_json, to_stream_request, to_tensor
from tritonup.errors import InferenceError, UnreachableError

Output = dict[str, Any]
SAMPLING = {"max_tokens": 64, "temperature": 0}
_SPELLINGS = ("structured_outputs", "guided_decoding")
# How NVIDIA's backend fails on the name that its release does not know.
_UNKNOWN_PARAMETER = re.compile(r"lora_name|'str' object has no attribute")
_TOKEN_COUNTS = ("num_input_tokens", "num_output_tokens")
_MOST_ROWS_BY_DEFAULT = 256
# A longer answer is streamed, though that costs more, so that no wait for a reply runs out.
_MOST_TOKENS_UNSTREAMED = 256


@dataclass(slots=True)
class Result:
    """What became of one row: either `output` or `error` is set."""

    line: int
    """The row's first line in its file, or its place among the rows, from 1."""
    input: Any
    output: Output | None = None
    error: str | None = None
    load: Callable[[], Any] | None = field(default=None, repr=False, compare=False)
    """Reads what is sent, where `input` only names a file."""
    tokens: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    """Those of the prompt and of the answer, where the server counts them."""


@dataclass(frozen=True, slots=True)
class Payload:
    """One row, ready to send."""

    content: Any
    size: int
    shapes: Hashable = None
    """Rows can share a request where this is equal."""


class Task:
    """A model that takes tensors and answers once."""

    batch_size = 1
    needs_front = False
    """Whether its requests go to the OpenAI front."""

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        self.client, self.model, self.signature, self.options = client, model, signature, options
        self.fields = Fields(signature, options)
        self._specs = {spec.name: spec for spec in signature.inputs}
        self.outputs = {spec.name: spec.shape for spec in signature.outputs}
        """The shape of each output of one row."""
        self.read_from: dict[str, tuple[int, ...]] = {}
        """The model's own outputs, where `outputs` are fields inside those."""

    @staticmethod
    def of(client: Client, model: str, options: Options) -> "Task":
        signature = client.signature(model, version=options.version)
        if options.chat and not signature.generates_text:
            raise BulkError(f"`{model}` is not a language model, so it takes no chat template.")
        kind: type[Task] = Task
        if options.schema is not None:
            if not signature.generates_text:
                raise BulkError(f"`{model}` is not a language model, so it takes no --schema.")
            kind = _Structured
        elif signature.decoupled:
            kind = _Generating if signature.generates_text else _Streaming
        elif signature.batched and not signature.stateful and _all_have_a_batch(signature):
            kind = _Batching
        task = kind(client, model, signature, options)
        if (options.batch_size or 1) > task.batch_size:
            raise BulkError(f"`{model}` takes a batch size of at most {task.batch_size}.")
        return task

    def payload(self, row: Result, *, typed: bool) -> Payload:
        return self.prepare(row.load() if row.load else row.input, typed=typed)

    def prepare(self, row: Any, *, typed: bool) -> Payload:
        """Raises `InferenceError` for a row that does not fit the model."""
        values = self.fields.values(row, typed=typed)
        tensors = {name: to_tensor(self._specs[name], value) for name, value in values.items()}
        size = sum(
            sum(map(len, array.flat)) + 4 * array.size if array.dtype == object else array.nbytes
            for array in tensors.values()
        )
        return Payload(tensors, size, tuple((name, a.shape) for name, a in tensors.items()))

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        return [self._infer(row.content) for row in rows]

    def settle(self, result: Result, answer: Output) -> None:
        """Record an answer, or an error if it is of no use. The server is not at fault for that."""
        result.output, result.error = answer, None

    def close(self) -> None:
        """Release what it opened for itself."""

    def probe(self, row: Payload) -> None:
        """Show that the model works, at the least cost."""
        self.send([row])

    def alone(self, row: Payload) -> Any:
        """The content of a request for this row only."""
        return row.content

    def _infer(self, tensors: Any) -> Output:
        parameters = one_step_sequence(self.signature) | dict(self.options.parameters)
        version = self.options.version
        return to_json(
            self.client.infer(self.model, tensors, version=version, parameters=parameters)
        )


class _Batching(Task):
    """Many rows to a request, which spares client and server most of their work for each."""

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        super().__init__(client, model, signature, options)
        self._specs = {s.name: replace(s, shape=s.shape[1:]) for s in signature.inputs}
        self.outputs = {spec.name: spec.shape[1:] for spec in signature.outputs}
        wanted = options.batch_size or _MOST_ROWS_BY_DEFAULT
        self.batch_size = min(wanted, max(signature.max_batch_size, 1))

    def alone(self, row: Payload) -> Any:
        return {name: array[np.newaxis] for name, array in row.content.items()}

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        names = rows[0].content
        answer = self._infer(
            {name: np.stack([row.content[name] for row in rows]) for name in names}
        )
        for name, values in answer.items():
            if not isinstance(values, list) or len(values) != len(rows):
                raise InferenceError(f"The output `{name}` does not have one entry for each row.")
        return [{name: values[i] for name, values in answer.items()} for i in range(len(rows))]


class _Streaming(Task):
    """A decoupled model. Each output is the list of its values in the row's responses."""

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        super().__init__(client, model, signature, options)
        self.outputs = dict.fromkeys(self.outputs, (-1,))

    def prepare(self, row: Any, *, typed: bool) -> Payload:
        tensors = super().prepare(row, typed=typed)
        return Payload(to_stream_request(self.signature, tensors.content), tensors.size)

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        (row,) = rows
        parameters = one_step_sequence(self.signature) | dict(self.options.parameters)
        body = row.content | parameters
        events = list(self.client.stream(self.model, body, version=self.options.version))
        return [{name: [e[name] for e in events if name in e] for name in self.outputs}]


class _Generating(Task):
    """A language model, which batches for itself."""

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        super().__init__(client, model, signature, options)
        self._sampling = SAMPLING | dict(options.parameters)
        if self._sampling.get("n", 1) != 1:
            raise BulkError("Each row gets one answer. For more, remove `n` and repeat the row.")
        self._counts = all(f"return_{name}" in self._specs for name in _TOKEN_COUNTS)
        self._tells_why = "return_finish_reason" in self._specs
        self.outputs = {"text_output": ()} | ({"finish_reason": ()} if self._tells_why else {})

    def prepare(self, row: Any, *, typed: bool) -> Payload:
        prompt = self._worded(self.fields.values(row, typed=typed)["text_input"])
        if self.options.chat:
            prompt = self.options.chat.render(prompt)
        if not isinstance(prompt, str):
            raise InferenceError("The prompt must be text. For a list of messages, add --chat.")
        return Payload(prompt, len(prompt))

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        return [self._generate(row.content, self._sampling) for row in rows]

    def probe(self, row: Payload) -> None:
        self._generate(row.content, self._sampling | {"max_tokens": 1, "min_tokens": 0})

    def settle(self, result: Result, answer: Output) -> None:
        result.tokens = answer.pop("tokens", None)
        super().settle(result, answer)

    def _worded(self, prompt: Any) -> Any:
        return prompt

    def _generate(self, prompt: str, sampling: dict[str, Any]) -> Output:
        most = sampling["max_tokens"]
        body = prompt_request(prompt, sampling)
        body["stream"] = not (isinstance(most, int) and most <= _MOST_TOKENS_UNSTREAMED)
        if self._tells_why:
            body["return_finish_reason"] = True
        if self._counts:
            body |= {f"return_{name}": True for name in _TOKEN_COUNTS}
        events = list(self.client.stream(self.model, body, version=self.options.version))
        if not events:
            raise UnreachableError("The server ended the stream without an answer.")
        output: Output = {"text_output": "".join(str(e.get("text_output", "")) for e in events)}
        if self._tells_why:
            output["finish_reason"] = events[-1].get("finish_reason")
        if self._counts:
            read, written = ([event.get(name, 0) for event in events] for name in _TOKEN_COUNTS)
            output["tokens"] = max(read), sum(written)
        return output


class _Structured(_Generating):
    """A language model whose answers are held to a schema. Each field is an output."""

    def __init__(self, client: Client, model: str, signature: Signature, options: Options) -> None:
        from tritonup.bulk.schema import AnswerSchema  # Its validator is slow to import.

        super().__init__(client, model, signature, options)
        if clash := self._sampling.keys() & {*_SPELLINGS, "ignore_eos", "min_tokens"}:
            raise BulkError(f"--schema decides an answer's form, so leave out `{min(clash)}`.")
        self._schema = AnswerSchema(options.schema or {})
        self._spelling = _SPELLINGS[0]
        self.read_from = self.outputs
        self.outputs = dict.fromkeys(self._schema.fields, (-1,))

    def send(self, rows: Sequence[Payload]) -> list[Output]:
        """NVIDIA renamed the parameter in 25.11. No route tells which name a server takes."""
        (row,), spelling = rows, self._spelling
        try:
            return [self._generate(row.content, self._sampling | {spelling: self._schema.rule})]
        except RefusedError as error:
            if not _UNKNOWN_PARAMETER.search(str(error)):
                raise
        (other,) = set(_SPELLINGS) - {spelling}
        self._spelling = other
        return [self._generate(row.content, self._sampling | {other: self._schema.rule})]

    def settle(self, result: Result, answer: Output) -> None:
        super().settle(result, answer)
        at_limit = answer.get("finish_reason") == "length"
        try:
            result.output = self._schema.read(answer["text_output"], at_limit=at_limit)
        except InferenceError as error:
            result.output, result.error = None, str(error)

    def _worded(self, prompt: Any) -> Any:
        return self._schema.asked_in(prompt)


def _all_have_a_batch(signature: Signature) -> bool:
    """A shape tensor has none."""
    return all(spec.shape[:1] == (-1,) for spec in (*signature.inputs, *signature.outputs))
