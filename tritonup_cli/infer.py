"""`tritonup infer`: send one request, or a file of them."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tritonup.bulk import Options
from tritonup.bulk.options import MOST_CONCURRENCY
from tritonup.bulk.task import SAMPLING
from tritonup.client import Client, connect, require_served
from tritonup.client.errors import TooSlowError
from tritonup.errors import UnreachableError
from tritonup.stack import Stack
from tritonup_cli.inference import by_url
from tritonup_cli.inference.columns import chosen_columns
from tritonup_cli.inference.files import ask_each, require_sendable
from tritonup_cli.inference.many import run_file
from tritonup_cli.inference.one import ask, read_value, typed_value
from tritonup_cli.inference.project_files import labels_of, sample_value, stored_sample
from tritonup_cli.options import JsonOption, StackOption

Format = Literal["lines", "jsonl", "csv"]
Decimal = Literal["point", "comma"]
_LANGUAGE, _RUN, _READING = "Language models", "A file of rows", "Reading the file"
_REMOTE = "Without the project"


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


def infer(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    value: Annotated[
        str | None,
        typer.Argument(
            help='Text for a text model; else JSON: 3.5, [1, 2], or {"NAME": …} for several '
            "inputs. `-` reads it from standard input."
        ),
    ] = None,
    stack: StackOption = None,
    version: Annotated[str, typer.Option(help="The model's version; the newest if unset.")] = "",
    parameter: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A request parameter, such as top_p=0.9."),
    ] = None,
    as_json: JsonOption = False,
    max_tokens: Annotated[
        int, _option(_LANGUAGE, "The most tokens in an answer.", min=1)
    ] = SAMPLING["max_tokens"],
    temperature: Annotated[
        float, _option(_LANGUAGE, "0 always takes the likeliest token.", min=0)
    ] = SAMPLING["temperature"],
    chat: Annotated[bool, _option(_LANGUAGE, "Apply the model's chat template.", "--chat")] = False,
    system: Annotated[str | None, _option(_LANGUAGE, "A system message. Implies --chat.")] = None,
    chat_template: Annotated[
        str | None,
        _option(_LANGUAGE, "A Jinja file, a folder or a Hugging Face model. Implies --chat."),
    ] = None,
    input: Annotated[
        Path | None,
        _option(_RUN, "Lines of text, JSON Lines or CSV. `-` is standard input.", readable=False),
    ] = None,
    output: Annotated[
        Path | None,
        _option(_RUN, "Write to this .jsonl, .csv or .tsv file. Run again to resume it."),
    ] = None,
    concurrency: Annotated[
        int | None,
        _option(_RUN, "Requests in flight; by default 8 batches.", min=1, max=MOST_CONCURRENCY),
    ] = None,
    batch_size: Annotated[
        int | None, _option(_RUN, "Rows per request; by default the model's largest batch.", min=1)
    ] = None,
    patience: Annotated[
        float, _option(_RUN, "Seconds to wait for a server that is down or busy.", min=0)
    ] = Options.patience,
    keep_going: Annotated[
        bool, _option(_RUN, "Continue even if the first 100 rows fail.", "--keep-going")
    ] = False,
    any_release: Annotated[
        bool, _option(_RUN, "Resume even if the release has changed.", "--any-release")
    ] = False,
    column: Annotated[
        list[str] | None,
        _option(
            _READING,
            "The column or key to send. Repeat it to make a vector of several.",
            metavar="NAME | INPUT=NAME",
        ),
    ] = None,
    format: Annotated[
        Format | None, _option(_READING, "By default, the file's name decides.")
    ] = None,
    encoding: Annotated[str | None, _option(_READING, "The encoding, such as cp1252.")] = None,
    delimiter: Annotated[
        str | None, _option(_READING, "A character or `tab`; detected if unset.")
    ] = None,
    decimal: Annotated[Decimal | None, _option(_READING, "The decimal mark of numbers.")] = None,
    no_header: Annotated[
        bool, _option(_READING, "The first line is data. Columns are 1, 2…", "--no-header")
    ] = False,
    skip_lines: Annotated[int, _option(_READING, "Lines to leave out at the top.", min=0)] = 0,
    give_up_on: Annotated[
        list[int] | None,
        _option(_RUN, "Record this row as failed, without sending it.", metavar="LINE", min=1),
    ] = None,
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
        _option(_REMOTE, f"The server's address. The key comes from {by_url.KEY_VARIABLE}."),
    ] = None,
    key_file: Annotated[
        Path | None, _option(_REMOTE, "A file that holds the key.", readable=False)
    ] = None,
    ca_file: Annotated[
        Path | None, _option(_REMOTE, "The stack's CA; by default SSL_CERT_FILE.", readable=False)
    ] = None,
) -> None:
    """Send a value to a model and print its answer, or push a file of rows through it."""
    # Unknown options pass as values, for the sake of negative numbers; this one is a typo.
    values = [] if value is None else [value, *(more or ())]
    for word in (model, *values):
        if word.startswith("--") and " " not in word and "--" not in sys.argv:
            raise typer.BadParameter(f"there is no option {word}")
    # The shell turns `--file *.jpg` into one option and then values.
    files = [*file, *map(Path, values)] if file else []
    if sum((bool(values or files), sample, input is not None)) != 1:
        raise typer.BadParameter("give either a VALUE or --input FILE, or else --file or --sample")
    output = None if str(output) == "-" else output
    for_files = (output, concurrency, batch_size, column, format, encoding, delimiter, decimal)
    switches = (keep_going, any_release, no_header, skip_lines, give_up_on)
    if input is None and any((*for_files, *switches)):
        raise typer.BadParameter("the options for a file of rows need --input FILE")
    if url is None and (key_file or ca_file):
        raise typer.BadParameter("--key-file and --ca-file need --url")
    if url is not None and (stack or sample):
        raise typer.BadParameter("--url reads no project, so it takes neither --stack nor --sample")
    parameters = dict(map(_parameter, parameter or ()))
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
        signature = client.signature(model, version=version)
        stored = stored_sample(found, model) if found and sample else None
        if stored:
            parameters = stored.parameters | parameters
        if signature.generates_text:
            parameters = {"max_tokens": max_tokens, "temperature": temperature} | parameters
        template = None
        if chat or system is not None or chat_template:
            from tritonup_cli.inference.chat import find_template  # Jinja is slow to import.

            template = find_template(
                found or client, model, signature, version, chat_template, system
            )
        options = Options(
            version=version,
            parameters=parameters,
            chat=template,
            columns=chosen_columns(signature, column or []),
            decimal=decimal,
            concurrency=concurrency,
            batch_size=batch_size,
            patience=patience,
            keep_going=keep_going,
            give_up_on=frozenset(give_up_on or ()),
            format=format,
            encoding=encoding,
            delimiter="\t" if delimiter in ("tab", "\\t") else delimiter,
            header=not no_header,
            skip_lines=skip_lines,
            any_release=any_release,
        )
        if input is not None:
            run_file(client, model, input, output, options, as_json=as_json, why_lost=why_lost)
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


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise typer.BadParameter(f"--parameter takes NAME=VALUE, not {text}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
