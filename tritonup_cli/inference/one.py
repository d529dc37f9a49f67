"""One request, with its answer on the terminal as it comes."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import typer

from tritonup.bulk import Options
from tritonup.client import Client, Signature
from tritonup.client.base import Tensors, prompt_request
from tritonup.client.errors import RefusedError
from tritonup.client.values import (
    describe,
    one_step_sequence,
    parse_value,
    takes_one_text,
    to_json,
    to_stream_request,
    to_tensors,
)
from tritonup.errors import InferenceError
from tritonup.text import STRAY_BYTE, decode
from tritonup_cli.inference.readable import readable
from tritonup_cli.inference.terminal import write


def read_value(value: str) -> str:
    return as_value(sys.stdin.buffer.read()) if value == "-" else value


def as_value(content: bytes) -> str:
    """A text without its byte-order mark and last line end, or else the bytes as they are."""
    with suppress(UnicodeDecodeError):
        if not STRAY_BYTE.search(text := decode(content)) and "\0" not in text:
            return text.rstrip("\r\n")
    return content.decode(errors="surrogateescape")  # An image, say: every byte counts.


def typed_value(signature: Signature, texts: Sequence[str]) -> str | Tensors:
    """Several texts are the model's inputs in order. Each further one is another row's last."""
    if len(texts) == 1:
        return texts[0]
    specs = signature.required_inputs
    most = len(specs) + max(signature.max_batch_size - 1, 0)
    if len(specs) < 2 or not all(map(takes_one_text, specs)):
        raise typer.BadParameter(
            f"give one VALUE, in quotes if it has spaces. {describe(signature)}"
        )
    if not len(specs) <= len(texts) <= most:
        count = f"{len(specs)} to {most}" if most > len(specs) else most
        raise typer.BadParameter(f"give {count} texts. {describe(signature)}")
    first, last = texts[: len(specs) - 1], texts[len(specs) - 1 :]
    columns = [*([text] * len(last) for text in first), list(last)]
    return to_tensors(signature, {s.name: c for s, c in zip(specs, columns, strict=True)})


def ask(
    client: Client,
    model: str,
    signature: Signature,
    value: str | Tensors,
    options: Options,
    *,
    as_json: bool,
    labels: Callable[[str], Sequence[str]] = lambda output: (),
) -> None:
    """`labels` gives the names of an output's places, if it has any."""
    if signature.generates_text and isinstance(value, str):
        _generate(client, model, signature, value, options, as_json=as_json)
        return
    inputs = _parse(signature, value) if isinstance(value, str) else value
    parameters = one_step_sequence(signature) | dict(options.parameters)
    if signature.decoupled:
        body = to_stream_request(signature, inputs) | parameters
        for response in client.stream(model, body, version=options.version):
            _print({s.name: response[s.name] for s in signature.outputs if s.name in response})
        return
    try:
        tensors = client.infer(model, inputs, version=options.version, parameters=parameters)
    except RefusedError as error:
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
            raise InferenceError(f"{error}\nTo send the file, write --file before it.") from None
        raise
    if as_json:
        _print(to_json(tensors))
    elif sys.stdout.isatty():
        write("".join(f"{line}\n" for line in readable(tensors, labels)))
    else:
        for name, tensor in to_json(tensors).items():
            _print(tensor, f"{name}: ")


def _parse(signature: Signature, value: str) -> Tensors:
    specs = signature.required_inputs
    if len(specs) > 1 and all(map(takes_one_text, specs)) and not value.lstrip().startswith("{"):
        raise InferenceError(f"Give a text for each input, or a JSON object. {describe(signature)}")
    return parse_value(signature, value)


def _generate(
    client: Client, model: str, signature: Signature, text: str, options: Options, *, as_json: bool
) -> None:
    if STRAY_BYTE.search(text):
        raise InferenceError("The prompt is not UTF-8 text. Convert it, such as with `iconv`.")
    body = prompt_request(options.chat.render(text) if options.chat else text, options.parameters)
    if any(spec.name == "return_finish_reason" for spec in signature.inputs):
        body["return_finish_reason"] = True
    pieces, reason = [], None
    try:
        for response in client.stream(model, body, version=options.version):
            pieces.append(str(response.get("text_output", "")))
            reason = response.get("finish_reason")
            if not as_json:
                write(pieces[-1])
    finally:
        if pieces and not as_json:
            write("\n")
    if as_json:
        _print({"text_output": "".join(pieces)})
    if reason == "length" and options.chat:
        typer.echo("The answer was cut short. For a longer one, raise --max-tokens.", err=True)


def _print(value: Any, label: str = "") -> None:
    write(f"{label}{json.dumps(value, ensure_ascii=False)}\n")
