"""The `tritonup` command. Each subcommand is the function of its name in the module of its name."""

import importlib
import sys
import traceback

import typer

from tritonup.errors import TritonupError
from tritonup.garbage import collect_rarely
from tritonup.redaction import redact, remember_from

_COMMANDS = (
    *("init", "add", "remove", "setup", "check", "doctor", "docs"),
    *("status", "logs", "env", "tunnel", "monitor", "infer", "run", "bench", "tune"),
    *("usage", "cost", "extend", "reap", "alerts", "wake", "sleep"),
)
# So that a value such as -1.5 is not taken for an option.
_CONTEXT = {"infer": {"ignore_unknown_options": True}}


def build_app(only: str | None = None) -> typer.Typer:
    """The application. With `only`, that one command, which spares the others' imports."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        # Typer's own tracebacks can show local variables, and those hold keys.
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def tritonup() -> None:
        """Serve a folder of models with NVIDIA Triton. `pulumi up` deploys; this does the rest."""

    for name in [only] if only else _COMMANDS:
        command = getattr(importlib.import_module(f"tritonup_cli.{name}"), name)
        app.command(name, context_settings=_CONTEXT.get(name))(command)
    return app


def main() -> None:
    """Exit with 0 on success, 1 on a finding or failure, and 2 on wrong usage."""
    collect_rarely()
    first = next(iter(sys.argv[1:]), None)
    remember_from(_stack_secrets)
    try:
        build_app(first if first in _COMMANDS else None)()
    except TritonupError as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        sys.exit(1)
    except Exception:
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(1)


def _stack_secrets() -> set[str]:
    from tritonup.stack.secrets import of_opened_stacks  # Most runs have no error to redact.

    return of_opened_stacks()
