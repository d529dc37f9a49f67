"""`tritonup infer`: send one request, or a file of them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from tritonup.client import Client, connect, require_served
from tritonup.client.errors import TooSlowError
from tritonup.errors import UnreachableError
from tritonup.stack import Stack
from tritonup_cli.inference import by_url
from tritonup_cli.inference.file_options import Decimal as Decimal
from tritonup_cli.inference.file_options import FileOptions, option, with_file_options
from tritonup_cli.inference.file_options import Format as Format
from tritonup_cli.inference.files import ask_each, require_sendable
from tritonup_cli.inference.many import run_file
from tritonup_cli.inference.one import ask, read_value, typed_value
from tritonup_cli.inference.project_files import labels_of, sample_value, stored_sample

_REMOTE = "Without the project"


@with_file_options
def infer(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    value: Annotated[
        str | None,
        typer.Argument(
            help='Text for a text model; else JSON: 3.5, [1, 2], or {"NAME": …} for several '
            "inputs. `-` reads it from standard input."
        ),
    ] = None,
    given: FileOptions = FileOptions(),  # noqa: B008
    more: Annotated[
        list[str] | None,
        typer.Argument(
            help="The other texts of a model that takes several, such as a reranker's documents "
            "after its query. With --file, more files.",
            show_default=False,
        ),
    ] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(help="Send this file, such as an image or a recording.", readable=False),
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Send the model's sample_request.json.")
    ] = False,
    url: Annotated[
        str | None,
        option(_REMOTE, f"The server's address. The key comes from {by_url.KEY_VARIABLE}."),
    ] = None,
    key_file: Annotated[
        Path | None, option(_REMOTE, "A file that holds the key.", readable=False)
    ] = None,
    ca_file: Annotated[
        Path | None, option(_REMOTE, "The stack's CA; by default SSL_CERT_FILE.", readable=False)
    ] = None,
) -> None:
    """Send a value to a model and print its answer, or push a file of rows through it."""
    stack, input, as_json = given.stack, given.input, given.as_json
    # Unknown options pass as values, for the sake of negative numbers; this one is a typo.
    values = [] if value is None else [value, *(more or ())]
    for word in (model, *values):
        if word.startswith("--") and " " not in word and "--" not in sys.argv:
            raise typer.BadParameter(f"there is no option {word}")
    # The shell turns `--file *.jpg` into one option and then values.
    files = [*file, *map(Path, values)] if file else []
    if input is not None and values and all(map(os.path.exists, values)):
        raise typer.BadParameter("put the pattern in quotes, as in --input 'docs/*.pdf'")
    if sum((bool(values or files), sample, input is not None)) != 1:
        raise typer.BadParameter("give either a VALUE or --input FILE, or else --file or --sample")
    if input is None and given.need_input:
        raise typer.BadParameter("the options for a file of rows need --input FILE")
    if url is None and (key_file or ca_file):
        raise typer.BadParameter("--key-file and --ca-file need --url")
    if url is not None and (stack or sample):
        raise typer.BadParameter("--url reads no project, so it takes neither --stack nor --sample")
    texts = [] if files else list(map(read_value, values))
    for path in files:
        require_sendable(path)

    found = Stack.find(stack) if url is None else None
    outputs = found.outputs() if found else {}
    why_lost = partial(_why_lost, found, outputs)
    connecting: AbstractContextManager[Client] = (
        _connected(outputs, model)
        if url is None
        else by_url.connected(url, model, key_file, ca_file)
    )
    with _explaining(why_lost), connecting as client:
        signature = client.signature(model, version=given.version)
        stored = stored_sample(found, model) if found and sample else None
        defaults = stored.parameters if stored else None
        options = given.for_model(found or client, model, signature, defaults)
        if input is not None:
            run_file(
                client, model, input, given.output, options, as_json=as_json, why_lost=why_lost
            )
            return
        labels = partial(labels_of, found, model)
        send = partial(
            ask, client, model, signature, options=options, as_json=as_json, labels=labels
        )
        if files:
            ask_each(files, signature, send, as_json=as_json)
        else:
            send(sample_value(signature, stored) if stored else typed_value(signature, texts))


@contextmanager
def _connected(outputs: dict[str, Any], model: str) -> Iterator[Client]:
    with connect(outputs) as client:
        require_served(outputs, model)
        yield client


@contextmanager
def _explaining(why_lost: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except TooSlowError:
        raise
    except UnreachableError as error:
        raise UnreachableError(why_lost(str(error))) from None


def _why_lost(stack: Stack | None, outputs: dict[str, Any], symptom: str) -> str:
    if not (stack and outputs.get("deploymentId")):
        return symptom
    from tritonup_cli.guard import ending  # Most runs lose no server.

    return ending.explain(stack, symptom)
