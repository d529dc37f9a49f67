"""`tritonup infer`: send one request."""

import json
import sys
from typing import Annotated

import typer

from tritonup.client import Client, connect
from tritonup.client.values import parse_value, to_json
from tritonup.errors import InferenceError, suggest
from tritonup_cli.stack import JsonOption, Stack, StackOption


def infer(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    value: Annotated[
        str,
        typer.Argument(
            help='Text for a text model; else JSON: 3.5, [1, 2], or {"NAME": …} for several '
            "inputs. `-` reads it from standard input."
        ),
    ],
    stack: StackOption = None,
    version: Annotated[str, typer.Option(help="The model's version; the newest if unset.")] = "",
    max_tokens: Annotated[int, typer.Option(min=1, help="For a language model.")] = 64,
    temperature: Annotated[float, typer.Option(min=0, help="For a language model.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Send one request to a model and print its answer."""
    # Unknown options pass as values, for the sake of negative numbers; this one is a typo.
    for word in (model, value):
        if word.startswith("--") and " " not in word and "--" not in sys.argv:
            raise typer.BadParameter(f"there is no option {word}")
    if value == "-":
        value = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    outputs = Stack.find(stack).outputs()
    with connect(outputs) as client:
        served = sorted({*outputs.get("models", ()), *outputs.get("engines", ())})
        if model not in served:
            raise InferenceError(
                f"The stack serves {', '.join(served)}, and no `{model}`.{suggest(model, served)}"
            )
        signature = client.signature(model, version=version)
        if signature.generates_text:
            sampling = {"max_tokens": max_tokens, "temperature": temperature}
            _generate(client, model, value, version, sampling, as_json=as_json)
            return
        inputs = parse_value(signature, value)
        if signature.decoupled:
            flat = to_json({name: array.ravel() for name, array in inputs.items()})
            for response in client.stream(model, flat, version=version):
                typer.echo(json.dumps(response, ensure_ascii=False))
            return
        answer = to_json(client.infer(model, inputs, version=version))
    if as_json:
        typer.echo(json.dumps(answer, ensure_ascii=False))
        return
    for name, tensor in answer.items():
        typer.echo(f"{name}: {json.dumps(tensor, ensure_ascii=False)}")


def _generate(
    client: Client,
    model: str,
    prompt: str,
    version: str,
    sampling: dict[str, float],
    *,
    as_json: bool,
) -> None:
    pieces = client.generate(model, prompt, version=version, parameters=sampling)
    if as_json:
        typer.echo(json.dumps({"text_output": "".join(pieces)}, ensure_ascii=False))
        return
    for piece in pieces:
        typer.echo(piece, nl=False)
    typer.echo()
