"""Call the models of a deployment, whatever its target."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from tritonup import wake
from tritonup.client.base import Client, Tensors
from tritonup.client.http import HttpClient
from tritonup.client.signature import Signature, TensorSpec
from tritonup.errors import InferenceError, UnreachableError, suggest
from tritonup.targets import target_of

__all__ = ["Client", "HttpClient", "Signature", "TensorSpec", "Tensors", "connect"]

# A front door holds a request for up to 9 minutes while the GPU starts, and the answer follows.
_WAKING_SECONDS = 900
_HOW_TO_ADD = (
    " To add it, put its folder in the model repository, add its name to `models` if the stack's "
    "file has that list, and run `pulumi up`."
)


def connect(outputs: Mapping[str, Any]) -> Client:
    """A client for the stack that has these outputs (`pulumi stack output --json`)."""
    target = target_of(outputs)
    client: Client = (resolve_name(target.client) if target else connect_directly)(outputs)
    client.release = outputs.get("release") or ""
    return client


def connect_directly(outputs: Mapping[str, Any]) -> Client:
    if not outputs.get("httpUrl"):
        raise UnreachableError("The stack serves nothing. Run `pulumi up` first.")
    key, ca_cert = outputs.get("apiKey"), outputs.get("caCert")
    front = outputs.get("openaiBaseUrl")
    patience = {"timeout": _WAKING_SECONDS} if outputs.get(wake.OUTPUT) else {}
    return HttpClient(
        outputs["httpUrl"], api_key=key, ca_cert=ca_cert, openai_url=front, **patience
    )


def served_models(outputs: Mapping[str, Any]) -> list[str]:
    """The names of a stack's models, with the members of its ensembles."""
    return sorted({*(outputs.get("models") or ()), *(outputs.get("engines") or ())})


def require_served(outputs: Mapping[str, Any], model: str) -> None:
    if model not in (served := served_models(outputs)):
        raise InferenceError(
            f"The stack does not serve `{model}`, only {', '.join(served)}."
            + (suggest(model, served) or _HOW_TO_ADD)
        )
