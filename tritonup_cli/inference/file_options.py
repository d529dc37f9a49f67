"""The options that `infer` and `run` share: the model's, and those for a file of rows."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from tritonup.bulk import FileCheck, Options, check_file
from tritonup.bulk.options import MOST_CONCURRENCY, InputFormat
from tritonup.bulk.task import SAMPLING
from tritonup.client import Client, Signature
from tritonup.errors import InferenceError
from tritonup.stack import Stack
from tritonup.targets import TARGETS, Feature
from tritonup_cli.inference.columns import chosen_columns
from tritonup_cli.inference.terminal import harmless
from tritonup_cli.options import JsonOption, StackOption

if TYPE_CHECKING:
    from tritonup.client.chat import ChatTemplate
    from tritonup.openai.adapter import Adapter

Format = InputFormat
Decimal = Literal["point", "comma"]
_LANGUAGE, _RUN, _READING = "Language models", "A file of rows", "Reading the file"
# JSON that is cut off is of no use at all, and the schema ends an answer by itself.
_MOST_TOKENS_WITH_A_SCHEMA = 1024


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


@dataclass
class FileOptions:
    """As they were typed. Programs call commands too, so a new one must be keyword-only."""

    stack: StackOption = None
    version: Annotated[str, typer.Option(help="The model's version; the newest if unset.")] = ""
    parameter: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A request parameter, such as top_p=0.9."),
    ] = None
    as_json: JsonOption = False
    max_tokens: Annotated[
        int | None,
        option(
            _LANGUAGE,
            f"The most tokens in an answer; by default {SAMPLING['max_tokens']}, or "
            f"{_MOST_TOKENS_WITH_A_SCHEMA} with --schema.",
            min=1,
        ),
    ] = None
    temperature: Annotated[
        float, option(_LANGUAGE, "0 always takes the likeliest token.", min=0)
    ] = SAMPLING["temperature"]
    chat: Annotated[bool, option(_LANGUAGE, "Apply the model's chat template.", "--chat")] = False
    system: Annotated[str | None, option(_LANGUAGE, "A system message. Implies --chat.")] = None
    chat_template: Annotated[
        str | None,
        option(_LANGUAGE, "A Jinja file, a folder or a Hugging Face model. Implies --chat."),
    ] = None
    input: Annotated[
        Path | None,
        option(
            _RUN,
            "A table (CSV, .xlsx, Parquet), JSON, lines of text, a Batch file, or a folder or "
            "quoted pattern of files. `-` is standard input.",
            readable=False,
        ),
    ] = None
    output: Annotated[
        Path | None,
        option(_RUN, "Write to this .jsonl, .csv, .tsv or .parquet file. Run again to resume it."),
    ] = None
    concurrency: Annotated[
        int | None,
        option(_RUN, "Requests in flight; by default 8 batches.", min=1, max=MOST_CONCURRENCY),
    ] = None
    batch_size: Annotated[
        int | None, option(_RUN, "Rows per request; by default the model's largest batch.", min=1)
    ] = None
    patience: Annotated[
        float, option(_RUN, "Seconds to wait for a server that is down or busy.", min=0)
    ] = Options.patience
    keep_going: Annotated[
        bool, option(_RUN, "Continue even if the first 100 rows fail.", "--keep-going")
    ] = False
    any_release: Annotated[
        bool, option(_RUN, "Resume even if the release has changed.", "--any-release")
    ] = False
    column: Annotated[
        list[str] | None,
        option(
            _READING,
            "The column or key to send. Repeat it to make a vector of several.",
            metavar="NAME | INPUT=NAME",
        ),
    ] = None
    format: Annotated[Format | None, option(_READING, "By default, the file's name decides.")] = (
        None
    )
    encoding: Annotated[str | None, option(_READING, "The encoding, such as cp1252.")] = None
    delimiter: Annotated[
        str | None, option(_READING, "A character or `tab`; detected if unset.")
    ] = None
    decimal: Annotated[Decimal | None, option(_READING, "The decimal mark of numbers.")] = None
    no_header: Annotated[
        bool, option(_READING, "The first line is data. Columns are 1, 2…", "--no-header")
    ] = False
    skip_lines: Annotated[int, option(_READING, "Lines to leave out at the top.", min=0)] = 0
    give_up_on: Annotated[
        list[int] | None,
        option(_RUN, "Record this row as failed, without sending it.", metavar="LINE", min=1),
    ] = None
    _: KW_ONLY
    prompt: Annotated[
        str | None,
        option(_RUN, "What to send for each row, such as 'Summarise: {text}'. Implies --chat."),
    ] = None
    schema: Annotated[
        Path | None,
        option(
            _RUN,
            "A JSON schema for the answers, whose fields become columns. Implies --chat.",
            readable=False,
        ),
    ] = None
    no_chat: Annotated[
        bool, option(_LANGUAGE, "Apply no chat template to --prompt or --schema.", "--no-chat")
    ] = False
    keep: Annotated[
        list[str] | None,
        option(_RUN, "The input's columns to write; by default all.", metavar="NAME,NAME"),
    ] = None
    sheet: Annotated[str | None, option(_READING, "The sheet of a workbook.", metavar="NAME")] = (
        None
    )
    quoting: Annotated[
        Literal["csv", "none"] | None,
        option(_READING, "Whether quotes enclose a table's cells (csv), or are only text (none)."),
    ] = None
    one_header: Annotated[
        bool, option(_READING, "A row that looks like another header is data.", "--one-header")
    ] = False

    def __post_init__(self) -> None:
        self.output = None if str(self.output) == "-" else self.output
        self._parameters = dict(map(_parameter, self.parameter or ()))
        self._chat = self.chat or self.system is not None or bool(self.chat_template)
        if self._chat and self.no_chat:
            raise typer.BadParameter("--no-chat contradicts --chat, --system and --chat-template")

    @property
    def need_input(self) -> bool:
        """Whether any was given that means nothing without --input."""
        return any(
            getattr(self, one.name) != one.default
            for one in fields(self)
            if get_args(one.type)[1].rich_help_panel in (_RUN, _READING) and one.name != "patience"
        )

    def for_model(
        self,
        home: Stack | Client,
        model: str,
        signature: Signature,
        defaults: Mapping[str, Any] | None = None,
    ) -> Options:
        """The library's options. A stack need not be up for this."""
        parameters = {**(defaults or {}), **self._parameters}
        if signature.generates_text:
            usual = _MOST_TOKENS_WITH_A_SCHEMA if self.schema else SAMPLING["max_tokens"]
            sampling = {"max_tokens": self.max_tokens or usual, "temperature": self.temperature}
            parameters = sampling | parameters
        schema = None
        if self.schema:
            from tritonup.bulk.schema import read_schema  # Its validator is slow to import.

            schema = read_schema(self.schema)
        return Options(
            version=self.version,
            parameters=parameters,
            chat=self._template(home, model, signature),
            columns=chosen_columns(signature, self.column or []),
            decimal=self.decimal,
            concurrency=self.concurrency,
            batch_size=self.batch_size,
            patience=self.patience,
            keep_going=self.keep_going,
            give_up_on=frozenset(self.give_up_on or ()),
            format=self.format,
            encoding=self.encoding,
            delimiter="\t" if self.delimiter in ("tab", "\\t") else self.delimiter,
            header=not self.no_header,
            skip_lines=self.skip_lines,
            any_release=self.any_release,
            prompt=self.prompt,
            schema=schema,
            keep=self.keep or None,
            sheet=self.sheet,
            quoting=self.quoting,
            one_header=self.one_header,
            adapter=functools.partial(_adapter, home) if isinstance(home, Stack) else None,
        )

    def check(
        self,
        stack: Stack,
        model: str,
        signature: Signature,
        options: Options,
        *,
        release: str | None = None,
    ) -> FileCheck:
        """Raise whatever would stop the run, and print any warning, before there is a server."""
        if self.input is None:
            raise typer.BadParameter("name the rows to process with --input FILE")
        found = check_file(signature, model, self.input, self.output, options, release=release)
        if found.needs_front and found.to_send:
            from tritonup.bulk.batch_task import no_front

            settings = stack.settings()
            has_adapter = Feature.OPENAI in TARGETS[settings.target].lacks
            if not (has_adapter or settings.front()):
                raise no_front()
        for warning in found.warnings:
            typer.echo(harmless(warning), err=True)
        return found

    def _template(
        self, home: Stack | Client, model: str, signature: Signature
    ) -> "ChatTemplate | None":
        # An instruction without its template is only a text for the model to continue.
        instructs = self.prompt is not None or self.schema is not None
        if not (self._chat or (instructs and signature.generates_text and not self.no_chat)):
            return None
        from tritonup_cli.inference.chat import find_template  # Jinja is slow to import.

        try:
            return find_template(
                home, model, signature, self.version, self.chat_template, self.system
            )
        except InferenceError as error:
            if self._chat:
                raise
            raise InferenceError(
                f"{error} To send the prompts as they are, add --no-chat."
            ) from None


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command each of the options, in place of its parameter `given: FileOptions`."""
    shared = inspect.signature(FileOptions).parameters
    parameters = [
        parameter
        for own in inspect.signature(command).parameters.values()
        for parameter in (shared.values() if own.name == "given" else [own])
    ]
    signature = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    @functools.wraps(command)
    def spread(*arguments: Any, **named: Any) -> None:
        values = signature.bind(*arguments, **named).arguments
        given = FileOptions(**{name: values.pop(name) for name in shared if name in values})
        command(**values, given=given)

    spread.__signature__ = signature  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def _adapter(stack: Stack) -> "Adapter":
    from tritonup.openai.adapter import Adapter

    repository = stack.project.root / stack.settings().model_repository.expanduser()
    return Adapter(stack.outputs(), repository)


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise typer.BadParameter(f"--parameter takes NAME=VALUE, not {text}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
