"""Draft a file, and put the result where `check` and Triton can read it."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.support import gguf_writer
from tests.tritonup.backends.support.gguf_vocabularies import pieces
from tritonup.add.draft import AddError
from tritonup.add.files import draft_file
from tritonup.check import check_repository
from tritonup.progress import silent
from tritonup.repository import build_release


def never(question):
    pytest.fail(f"It asked: {question}")


def draft(path, name="m", confirm=never, **options):
    return draft_file(path, name, confirm=confirm, report=silent, **options)


def refusal(path, **options):
    with pytest.raises(AddError) as raised:
        draft(path, **options)
    return str(raised.value)


def place(made, repository):
    for name, content in made.files.items():
        path = repository / made.name / name
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(content, path) if isinstance(content, Path) else path.write_bytes(content)


def complaints(repository):
    result = check_repository(repository)
    return [str(finding) for finding in (*result.of("error"), *result.of("warning"))]


def checked(made, scratch):
    """The draft's config, which `check` has passed without a warning."""
    place(made, scratch / "repository")
    assert complaints(scratch / "repository") == []
    return build_release(scratch / "repository", [made.name]).models[0].config


def dims(tensors):
    return {tensor.name: list(tensor.dims) for tensor in tensors}


def sample_shapes(made):
    inputs = json.loads(made.files["sample_request.json"])["inputs"]
    return {name: list(np.shape(value)) for name, value in inputs.items()}


def onnx_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {graph}')


def onnx_file(path, graph, **options):
    model = onnx_model(graph) if isinstance(graph, str) else graph
    for weights in model.graph.initializer:  # Only raw data moves to another file.
        weights.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights), weights.name)
        )
    onnx.save(model, path, size_threshold=0, **options)
    return path


def gguf_file(path, architecture="llama", values=(), *, parts=1):
    """A Llama of one layer, whose likeliest next token is always `ab`."""
    vocabulary = {f"tokenizer.ggml.{key}": value for key, value in pieces().items()}
    tokens, width = vocabulary["tokenizer.ggml.tokens"], 32
    config = {"num_hidden_layers": 1, "max_position_embeddings": 128, "rms_norm_eps": 1e-5}
    config |= {"hidden_size": width, "intermediate_size": width}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    layer = [*(f"attn_{x}" for x in ("q", "k", "v", "output")), "ffn_gate", "ffn_up", "ffn_down"]
    arrays = {f"blk.0.{name}": np.zeros((width, width)) for name in layer}
    arrays |= dict.fromkeys(("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"), np.ones(width))
    arrays["token_embd"] = np.ones((len(tokens), width))
    arrays["output"] = np.array([[token == "ab"] * width for token in tokens])
    tensors = {f"{name}.weight": array.astype(np.float32) for name, array in arrays.items()}
    values = gguf_writer.sizes(config) | vocabulary | dict(values)
    return gguf_writer.write(path, architecture, values, tensors, parts=parts)
