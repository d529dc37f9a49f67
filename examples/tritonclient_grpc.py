"""Ask with NVIDIA's client over gRPC: python examples/tritonclient_grpc.py [HOST:PORT]"""

import json
import queue
import sys
from typing import Any

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:8001"


def tensor(name: str, values: Any, dtype: Any) -> InferInput:
    array = np.array(values, dtype=dtype)
    return InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)


with InferenceServerClient(address) as client:
    number = tensor("input", [[4.0]], np.float32)
    output = client.infer("linear_regression_model", [number], client_timeout=300)
    print(f"linear_regression_model: 4 -> {output.as_numpy('output').item():.1f}")

    text = tensor("text", [["What a lovely day!"]], object)
    negative, positive = client.infer("sentiment", [text], client_timeout=300).as_numpy("probs")[0]
    print(f"sentiment: negative {negative:.2f}, positive {positive:.2f}")

    # A language model sends many responses to one request, so it needs a stream.
    responses: queue.SimpleQueue[Any] = queue.SimpleQueue()
    client.start_stream(lambda result, error: responses.put(error or result), stream_timeout=300)
    client.async_stream_infer(
        "smollm",
        [
            tensor("text_input", ["The capital of France is"], object),
            tensor(
                "sampling_parameters", [json.dumps({"max_tokens": 8, "temperature": 0})], object
            ),
            tensor("stream", [True], bool),
        ],
    )
    print("smollm, streamed:", end="")
    while True:
        response = responses.get()
        if isinstance(response, Exception):
            sys.exit(str(response))
        print(response.as_numpy("text_output")[0].decode(), end="", flush=True)
        if response.get_response().parameters["triton_final_response"].bool_param:
            break
    print()
