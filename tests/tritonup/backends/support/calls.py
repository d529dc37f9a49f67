"""Requests to a served model, as clients send them."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import requests
from tritonclient.grpc import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TIMEOUT = 300


def tensors(arrays):
    return [
        InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def floats(values):
    return np.array(values, dtype=np.float32)


def strings(values):
    return np.array(values, dtype=object)


def infer(served, model, inputs, outputs=(), **options):
    """The outputs as lists, or the error's text."""
    wanted = [InferRequestedOutput(name) for name in outputs]
    with InferenceServerClient(served.grpc_url) as client:
        try:
            result = client.infer(
                model, tensors(inputs), outputs=wanted, client_timeout=TIMEOUT, **options
            )
        except InferenceServerException as error:
            return error.message()
    return {out.name: result.as_numpy(out.name).tolist() for out in result.get_response().outputs}


def together(call, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        return list(pool.map(call, cases))


def get(served, path):
    return requests.get(f"{served.http_url}/v2/models/{path}", timeout=TIMEOUT).json()


def generate(served, model, prompt, **given):
    body = {"text_input": prompt, "exclude_input_in_output": True} | given
    url = f"{served.http_url}/v2/models/{model}/generate"
    return requests.post(url, json=body, timeout=TIMEOUT).json()


def stream(served, model, prompt, **given):
    body = {"text_input": prompt, "stream": True} | given
    url = f"{served.http_url}/v2/models/{model}/generate_stream"
    with requests.post(url, json=body, stream=True, timeout=TIMEOUT) as response:
        for line in response.iter_lines(chunk_size=None):
            if line:
                yield json.loads(line.removeprefix(b"data:"))
