"""Ask each example model with nothing but `requests`: python examples/http_requests.py [URL]"""

import json
import sys

import requests

url = sys.argv[1] if len(sys.argv) > 1 else "http://localhost:8000"


def post(path: str, body: object, *, stream: bool = False) -> requests.Response:
    response = requests.post(f"{url}/v2/models/{path}", json=body, stream=stream, timeout=300)
    if not response.ok:
        sys.exit(f"{path}: {response.text}")
    return response


number = {"name": "input", "datatype": "FP32", "shape": [1, 1], "data": [[4.0]]}
answer = post("linear_regression_model/versions/1/infer", {"inputs": [number]}).json()
print(f"linear_regression_model: 4 -> {answer['outputs'][0]['data'][0]:.1f}")

text = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["What a lovely day!"]}
answer = post("sentiment/versions/1/infer", {"inputs": [text]}).json()
negative, positive = answer["outputs"][0]["data"]
print(f"sentiment: negative {negative:.2f}, positive {positive:.2f}")

# A language model answers at /generate, or piece by piece at /generate_stream, never at /infer.
prompt = {
    "text_input": "The capital of France is",
    "parameters": {"max_tokens": 8, "temperature": 0},
}
print("smollm:", post("smollm/generate", prompt).json()["text_output"])

print("smollm, streamed:", end="")
for line in post("smollm/generate_stream", prompt | {"stream": True}, stream=True).iter_lines():
    if line.startswith(b"data:"):
        event = json.loads(line.removeprefix(b"data:"))
        if "error" in event:  # A stream reports failure inside its 200.
            sys.exit(event["error"])
        print(event["text_output"], end="", flush=True)
print()
