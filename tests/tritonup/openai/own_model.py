"""A user's own Python model with the engine's tensors, whose answers a test can foresee."""

import json
import re
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb


def answer(given, parameters):
    if "audio" in given:
        heard = f"{len(given['audio'])} bytes in {parameters.get('language', 'any')} é"
        return "text", [heard.encode()]
    if "query" in given:
        number = re.match(rb"-?[0-9]+", given["document"])
        return "score", [float(number[0]) if number else 0]
    text = given["text"]
    return "embedding", [len(text), text[0], np.nan if text == b"nan" else 0, len(parameters)]


def stall(folder):
    """Until the test lets it go on."""
    (folder / "begun").touch()
    deadline = time.monotonic() + 120
    while not (folder / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.02)


class TritonPythonModel:
    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        columns = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        rows = zip(*(column.ravel() for column in columns.values()), strict=True)
        rows = [dict(zip(columns, row, strict=True)) for row in rows]
        for value in (value for row in rows for value in row.values()):
            if value in (b"INVALID_ARG", b"INTERNAL"):
                code = getattr(pb.TritonError, value.decode())
                return pb.InferenceResponse(error=pb.TritonError("As asked.", code))
            if value.startswith(b"stall "):
                stall(folder := Path(value[6:].decode()))
                (folder / ("cancelled" if request.is_cancelled() else "finished")).touch()
        made = [answer(row, json.loads(request.parameters())) for row in rows]
        name = made[0][0]
        array = np.array([row for _, row in made], object if name == "text" else np.float32)
        batched = next(iter(columns.values())).ndim > 1
        return pb.InferenceResponse([pb.Tensor(name, array if batched else array[0])])
