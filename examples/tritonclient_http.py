"""Ask with NVIDIA's client over HTTP: python examples/tritonclient_http.py [HOST:PORT]"""

import sys

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:8000"

with InferenceServerClient(address.removeprefix("http://"), network_timeout=300) as client:
    number = InferInput("input", [1, 1], "FP32")
    number.set_data_from_numpy(np.array([[4.0]], dtype=np.float32))
    output = client.infer("linear_regression_model", [number]).as_numpy("output")
    print(f"linear_regression_model: 4 -> {output.item():.1f}")

    texts = ["What a lovely day!", "The train was late again, and the coffee was cold."]
    batch = InferInput("text", [len(texts), 1], "BYTES")
    batch.set_data_from_numpy(np.array([[text] for text in texts], dtype=object))
    probs = client.infer("sentiment", [batch]).as_numpy("probs")
    for text, (negative, positive) in zip(texts, probs, strict=True):
        print(f"sentiment: negative {negative:.2f}, positive {positive:.2f}: {text}")
