"""Call the models of a deployment, whatever its target."""

from collections.abc import Mapping
from typing import Any

from tritonup.client.base import Client, Tensors
from tritonup.client.http import HttpClient
from tritonup.client.signature import Signature, TensorSpec
from tritonup.errors import UnreachableError

__all__ = ["Client", "HttpClient", "Signature", "TensorSpec", "Tensors", "connect"]


def connect(outputs: Mapping[str, Any]) -> Client:
    """A client for the stack that has these outputs (`pulumi stack output --json`)."""
    client: Client
    if outputs.get("kubeContext"):
        from tritonup.kubernetes.forward import local_outputs

        outputs = local_outputs(outputs)
    if outputs.get("httpUrl"):
        client = HttpClient(
            outputs["httpUrl"], api_key=outputs.get("apiKey"), ca_cert=outputs.get("caCert")
        )
    elif outputs.get("endpointName"):
        from tritonup.sagemaker.client import SageMakerClient  # boto3 is slow to import.

        client = SageMakerClient.from_outputs(outputs)
    else:
        raise UnreachableError("The stack serves nothing. Run `pulumi up` first.")
    client.release = outputs.get("release") or ""
    return client
