"""A model's tensors, told from its files, since no route of an endpoint describes a model."""

from typing import Any

from google.protobuf import json_format, text_format

from tritonup.client.declared import declared_config
from tritonup.errors import RepositoryError
from tritonup.model_config import model_config_pb2
from tritonup.repository import Model


def to_text(config: dict[str, Any]) -> str:
    """As one line of a `config.pbtxt`, which Pulumi prints without unfolding it."""
    message = json_format.ParseDict(config, model_config_pb2.ModelConfig())
    return text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )


def from_text(text: str) -> dict[str, Any]:
    message = text_format.Parse(text, model_config_pb2.ModelConfig())
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def client_config(model: Model) -> dict[str, Any]:
    """The part of the model's config that a client needs, completed as Triton would."""
    known = declared_config(model)
    if not known.get("input"):
        raise RepositoryError(
            f"The config of `{model.name}` lists no inputs, and SageMaker has no route by which to "
            f"ask Triton for them. List its inputs and outputs in {model.folder / 'config.pbtxt'}; "
            f"the `local` target shows them at /v2/models/{model.name}/config."
        )
    return known
