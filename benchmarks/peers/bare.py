"""A model of `models.py` in a loop, with no server. Each line in is a job, and gets a line out."""

import json
import sys
import time

from models import SETTINGS, load

model = load()
for line in sys.stdin:
    job = json.loads(line)
    requests, size = [{"text": text} for text in job["texts"]], job["batch"]
    if SETTINGS["model"] == "encode":  # It sorts what it is given by length, so give it more.
        model.batch, size = size, min(4 * size, len(requests))
    answers = [
        one["probs"] if isinstance(one, dict) else one.tolist() for one in model(requests[:8])
    ]
    done, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < job["seconds"]:
        at = done % len(requests)
        done += len(model(requests[at : at + size]))
    print(json.dumps({"rate": done / spent, "answers": answers}), flush=True)
