"""A model's tensors, told from its files, since no route of an endpoint describes a model."""

from typing import Any

from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2

from tritonup.errors import RepositoryError
from tritonup.repository import Model

_KEYS = ("max_batch_size", "input", "output", "model_transaction_policy")
# What the backend adds when it loads a model.
_VLLM = {
    "input": [{"name": "text_input", "data_type": "TYPE_STRING", "dims": [1]}],
    "output": [{"name": "text_output", "data_type": "TYPE_STRING", "dims": [-1]}],
    "model_transaction_policy": {"decoupled": True},
}


def to_text(config: dict[str, Any]) -> str:
    """As one line of a `config.pbtxt`, which Pulumi prints without unfolding it."""
    message = json_format.ParseDict(config, model_config_pb2.ModelConfig())
    return text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )


def from_text(text: str) -> dict[str, Any]:
    return _as_dict(text_format.Parse(text, model_config_pb2.ModelConfig()))


def _as_dict(config: Any) -> dict[str, Any]:
    return json_format.MessageToDict(config, preserving_proto_field_name=True)


def client_config(model: Model) -> dict[str, Any]:
    """The part of the model's config that a client needs, completed as Triton would."""
    config = _as_dict(model.config)
    known: dict[str, Any] = {"name": model.name} | {k: config[k] for k in _KEYS if k in config}
    if "sequence_batching" in config:
        known["sequence_batching"] = {}
    if model.backend == "vllm":
        return known | _VLLM
    if model.backend == "onnxruntime":
        known = _from_graph(model) | known
    if not known.get("input"):
        raise RepositoryError(
            f"The config of `{model.name}` lists no inputs, and SageMaker has no route by which to "
            f"ask Triton for them. List its inputs and outputs in {model.folder / 'config.pbtxt'}; "
            f"the `local` target shows them at /v2/models/{model.name}/config."
        )
    return known


def _from_graph(model: Model) -> dict[str, Any]:
    # Late, because the checks import this package.
    from tritonup.check.onnx_graph import ELEMENTS, NotOnnx, Port, read_graph

    name = model.config.default_model_filename or "model.onnx"
    path = model.folder / str(max(model.versions)) / name
    try:
        with (path / "model.onnx" if path.is_dir() else path).open("rb") as stream:
            graph = read_graph(stream)
    except (OSError, NotOnnx):
        return {}
    batch = int(model.config.max_batch_size > 0)

    def tensors(ports: list[Port]) -> list[dict[str, Any]]:
        if any(port.shape is None or port.element not in ELEMENTS for port in ports):
            return []
        return [
            {
                "name": port.name,
                "data_type": f"TYPE_{ELEMENTS[port.element]}",
                "dims": list(port.shape or ())[batch:] or [1],
            }
            for port in ports
        ]

    fed = (port for port in graph.inputs.values() if port.name not in graph.initializers)
    inputs = [port for port in fed if not port.optional]
    return {"input": tensors(inputs), "output": tensors(list(graph.outputs.values()))}
