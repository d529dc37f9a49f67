"""One request, with its answer on the terminal as it comes."""

import json
import sys
from contextlib import suppress
from typing import Any

import typer

from tritonup.bulk import Options
from tritonup.client import Client, Signature
from tritonup.client.base import prompt_request
from tritonup.client.values import one_step_sequence, parse_value, to_json, to_stream_request
from tritonup.errors import InferenceError
from tritonup.text import STRAY_BYTE, decode
from tritonup_cli.inference.terminal import write


def read_value(value: str) -> str:
    if value != "-":
        return value
    content = sys.stdin.buffer.read()
    with suppress(UnicodeDecodeError):
        if not STRAY_BYTE.search(text := decode(content)):
            return text.rstrip("\r\n")
    return content.decode(errors="surrogateescape")  # An image, say: every byte counts.


def ask(
    client: Client, model: str, signature: Signature, value: str, options: Options, *, as_json: bool
) -> None:
    if signature.generates_text:
        _generate(client, model, signature, value, options, as_json=as_json)
        return
    inputs = parse_value(signature, value)
    parameters = one_step_sequence(signature) | dict(options.parameters)
    if signature.decoupled:
        body = to_stream_request(signature, inputs) | parameters
        for response in client.stream(model, body, version=options.version):
            _print({s.name: response[s.name] for s in signature.outputs if s.name in response})
        return
    answer = to_json(client.infer(model, inputs, version=options.version, parameters=parameters))
    if as_json:
        _print(answer)
        return
    for name, tensor in answer.items():
        _print(tensor, f"{name}: ")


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
