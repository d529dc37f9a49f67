"""Runs on the node: ask the Service until a file appears, and print each answer or failure."""

import json
import sys
import urllib.request
from pathlib import Path

url, stop = sys.argv[1], Path(sys.argv[2])
body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]})
while not stop.exists():
    try:
        with urllib.request.urlopen(f"{url}/v2/models/scale/infer", body.encode(), 30) as answer:
            print(json.load(answer)["outputs"][0]["data"][0], flush=True)
    except OSError as error:
        print(repr(error), flush=True)
stop.unlink()
