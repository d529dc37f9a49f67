"""Ask `predictor_a` about "good" and "bad": python client.py [URL]

PyTriton's client has no TLS. For a remote host, run `tritonup tunnel` first.
"""

import sys

import numpy as np
from pytriton.client import ModelClient

url = sys.argv[1] if len(sys.argv) > 1 else "http://localhost:8000"
texts = ["good", "bad"]

with ModelClient(url, "predictor_a", init_timeout_s=30) as client:
    answer = client.infer_batch(text=np.array([[text.encode()] for text in texts]))

for text, (negative, positive) in zip(texts, answer["probs"], strict=True):
    print(f"{text}: negative {negative:.2f}, positive {positive:.2f}")
