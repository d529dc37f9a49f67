"""`tritonup env`: the variables that point OpenAI's clients at a stack."""

import json
import shlex
import sys
from typing import Annotated

import typer

from tritonup.errors import TritonupError, suggest
from tritonup.front import trust
from tritonup.ops.running import Running
from tritonup.ops.server import ServerAddress
from tritonup.ops.tunnel import front_offset
from tritonup.stack import Stack
from tritonup.targets import Feature
from tritonup_cli.options import JsonOption, StackOption

# The SDK insists on a key, and the one for OpenAI itself must not be sent elsewhere.
_NO_KEY = "unused"


def env(
    stack: StackOption = None,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of `apiKeys`, in place of `apiKey`.")
    ] = None,
    tunnel: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=1024, max=65532, help="Go through a `tritonup tunnel` at this port."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Point OpenAI's clients at a stack: eval "$(tritonup env)".

    It prints the base URL, the key, and a file with the public roots and the stack's CA.
    """
    if key is not None and tunnel:
        raise typer.BadParameter("a tunnel sends the stack's own key", param_hint="--key")
    try:
        variables = _variables(Running.of(Stack.find(stack)), key, tunnel)
    except TritonupError:
        if not (as_json or sys.stdout.isatty()):
            typer.echo("false")  # `eval` would succeed on nothing, and the app then call OpenAI.
        raise
    lines = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    typer.echo(json.dumps(variables, indent=2) if as_json else "\n".join(lines))


def _variables(running: Running, key: str | None, tunnel: int | None) -> dict[str, str]:
    url, server = running.require_front(), ServerAddress.from_outputs(running.outputs)
    secret, ca_cert = server.api_key if key is None else _named_key(running, key), server.ca_cert
    is_here = url.startswith("http://127.0.0.1:")
    if tunnel and not is_here:
        url, secret, ca_cert = f"http://localhost:{tunnel + front_offset(server)}/v1", None, None
    elif not (is_here or secret):
        typer.echo(
            "This address works only inside the cluster. From this computer, run `tritonup tunnel` "
            "and use `tritonup env --tunnel 8000`.",
            err=True,
        )
    # LangChain and LiteLLM read the second name first.
    found = {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": secret or _NO_KEY}
    if ca_cert:
        found |= dict.fromkeys(trust.VARIABLES, str(trust.write_bundle(ca_cert)))
    return found


def _named_key(running: Running, name: str) -> str:
    running.require_feature(Feature.GATEWAY)
    keys = running.outputs.get("apiKeys") or {}
    if name not in keys:
        known = f" It has {', '.join(sorted(keys))}." if keys else ""
        advice = suggest(name, keys) or f"{known} Add it to `apiKeys`, and run `pulumi up`."
        raise TritonupError(f"The stack `{running.stack.name}` has no key `{name}`.{advice}")
    return str(keys[name])
