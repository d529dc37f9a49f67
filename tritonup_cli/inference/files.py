"""`--file`: each file as one request."""

from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from tritonup.client import Signature
from tritonup.client.values import describe
from tritonup.errors import InferenceError, UnreachableError
from tritonup.redaction import redact
from tritonup_cli.inference.one import as_value
from tritonup_cli.inference.terminal import harmless, say, write

MOST_BYTES = 256 << 20
_MEDIA = ("image", "audio")


def require_sendable(path: Path) -> None:
    """Before anything is sent."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InferenceError(f"Cannot read {path}: {error.strerror}.") from None
    if path.is_dir():
        raise InferenceError(f"{path} is a folder. Name the files in it: --file {path}/*")
    if size > MOST_BYTES:
        raise InferenceError(_too_large(path))


def ask_each(
    paths: Sequence[Path], signature: Signature, send: Callable[[str], None], *, as_json: bool
) -> None:
    """Of several files, one that the model refuses fails alone."""
    if len(paths) == 1:
        send(_content(paths[0], signature))
        return
    failed = False
    for path in paths:
        if not as_json:
            say(f"{path}:")
        try:
            send(_content(path, signature))
        except UnreachableError:
            raise
        except InferenceError as error:
            failed = True
            typer.echo(harmless(f"error: {path}: {redact(str(error))}"), err=True)
            if as_json:
                write("null\n")  # So that each line still belongs to its file.
    if failed:
        raise typer.Exit(1)


def _content(path: Path, signature: Signature) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise InferenceError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise InferenceError(_too_large(path))
    specs = signature.required_inputs
    if len(specs) == 1 and specs[0].name in _MEDIA and specs[0].datatype == "BYTES":
        return content.decode(errors="surrogateescape")  # Even if it could pass for text.
    value = as_value(content)
    if "\0" in value and (len(specs) != 1 or specs[0].datatype != "BYTES"):
        raise InferenceError(
            f"{path} is not JSON, and the model takes no file's bytes. {describe(signature)}"
        )
    return value


def _too_large(path: Path) -> str:
    return f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB. Send it in parts."
