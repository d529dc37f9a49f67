"""A model's tensors, told from its files, for when no server can be asked."""

from typing import Any

from google.protobuf import json_format

from tritonup.repository import Model

Config = dict[str, Any]

_KEYS = ("max_batch_size", "input", "output", "model_transaction_policy")
# What the backend adds when it loads a model.
_VLLM: Config = {
    "input": [{"name": "text_input", "data_type": "TYPE_STRING", "dims": [1]}],
    "output": [{"name": "text_output", "data_type": "TYPE_STRING", "dims": [-1]}],
    "model_transaction_policy": {"decoupled": True},
}
_VLLM_SWITCHES = ("return_finish_reason", "return_num_input_tokens", "return_num_output_tokens")
_ONNX_BATCH_SIZE = 4


def declared_config(model: Model) -> Config:
    """The part of its config that a client needs. It lacks tensors that only its code knows."""
    config = json_format.MessageToDict(model.config, preserving_proto_field_name=True)
    known: Config = {"name": model.name} | {key: config[key] for key in _KEYS if key in config}
    if "sequence_batching" in config:
        inputs = config["sequence_batching"].get("control_input", ())
        kinds = (one.get("data_type") for tensor in inputs for one in tensor.get("control", ()))
        # No more than that, so that the stored outputs of other stacks stay as they are.
        by_name = {"control_input": [{"control": [{"data_type": "TYPE_STRING"}]}]}
        known["sequence_batching"] = by_name if "TYPE_STRING" in kinds else {}
    if model.backend == "vllm":
        return known | _VLLM
    return _from_graph(model) | known if model.backend == "onnxruntime" else known


def completed_config(model: Model) -> Config:
    """`declared_config`, with what else Triton reports of the model once it is loaded."""
    config = declared_config(model)
    if model.backend == "vllm":
        switch = {"data_type": "TYPE_BOOL", "dims": [1], "optional": True}
        switches = [{"name": name, **switch} for name in _VLLM_SWITCHES]
        return config | {"input": [*config["input"], *switches], "max_batch_size": 0}
    sides = {side: config.get(side, []) for side in ("input", "output")}
    bare = not (model.config.input or model.config.output or model.config.max_batch_size)
    if bare and all(tensor["dims"][0] == -1 for side in sides.values() for tensor in side):
        for side, tensors in sides.items():
            config[side] = [tensor | {"dims": tensor["dims"][1:] or [1]} for tensor in tensors]
        config["max_batch_size"] = _ONNX_BATCH_SIZE
    return config


def _from_graph(model: Model) -> Config:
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
