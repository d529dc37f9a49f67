"""A model of `models.py` in a loop, with no server. Each line in is a job, and gets a line out."""

import json
import sys
import time

from models import SETTINGS, load, to_json


def rate(requests, batch, seconds):
    if SETTINGS["model"] == "encode":  # It sorts what it is given by length, so give it more.
        model.batch, batch = batch, min(4 * batch, len(requests))
    done, work, start = 0, 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        at = done % len(requests)
        answers = model(requests[at : at + batch])
        done += len(answers)
        work += sum(one.get("num_output_tokens", 1) for one in answers)
    return work / spent


replies, sys.stdout = sys.stdout, sys.stderr  # Libraries print too.
model = load()
print("ready", file=replies, flush=True)
for line in sys.stdin:
    job = json.loads(line)
    reply = rate(**job) if "seconds" in job else model(job["requests"])
    print(to_json(reply).decode(), file=replies, flush=True)
