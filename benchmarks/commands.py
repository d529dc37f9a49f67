"""`infer --input` and `run` against `bench`, and `tune` against a grid search."""

import json
import time
from functools import partial
from pathlib import Path

from benchmarks.ours import Ours, probabilities
from benchmarks.verdict import Figure, in_turns, judge, note, require_close
from benchmarks.workloads import reviews
from tritonup.bench.inputs import choose_workload
from tritonup.bench.load import measure
from tritonup.bench.transports import transport_for
from tritonup.client import connect
from tritonup.targets.local.running import LocalFiles
from tritonup.tune.capacity import Goal
from tritonup.tune.knobs import Space
from tritonup.tune.live import borrowed
from tritonup.tune.tuner import Trial, Tuner, subject_config

_BULK_SECONDS = 60
_TUNE_SECONDS = 3  # The command's default.
_SEARCHES = 3  # On a shared machine, luck decides much of a single one.
_SPACE = Space(batch_sizes=(1, 2, 4, 8, 16, 32), delays_us=(0, 5000), instances=(1, 2))
# A fixed limit would leave a slow machine one client, and so nothing to tune.
_LIMIT_IN_LONE_REQUESTS = 10


def bulk(ours: Ours) -> bool:
    return _against_bench(ours, "infer")


def job(ours: Ours) -> bool:
    """On a stack that serves, so its check of the whole input counts, and no `pulumi up`."""
    return _against_bench(ours, "run")


def _against_bench(ours: Ours, command: str) -> bool:
    """The whole command is timed, with its start-up, on a minute's worth of rows."""
    count = round(ours.sentiment().load(2).rate * _BULK_SECONDS)
    rows, out = _texts(ours, count), ours.project.path / "answers.jsonl"
    tritonup = partial(ours.project.tritonup, check=True)
    common = ("sentiment", "--stack", "local", "--input", rows)

    def bench(*options: str) -> dict:
        return json.loads(tritonup("bench", *common, "--json", *options).stdout)["best"]

    def whole_file() -> Figure:
        for earlier in out.parent.glob(f"*{out.name}*"):
            earlier.unlink()
        start = time.perf_counter()
        tritonup(command, *common, "--output", out)
        return Figure(count / (time.perf_counter() - start))

    def at_best() -> Figure:
        return Figure(bench("--concurrency", clients, "--duration", "6s")["requestsPerSecond"])

    clients = in_turns({"sweep": lambda: bench("--duration", "1.5s")}, 1)["sweep"][0]["concurrency"]
    clients = str(clients)
    figures = in_turns({command: whole_file, "bench": at_best}, 3)
    written = [json.loads(line)["output"]["probs"] for line in out.read_text().splitlines()]
    if len(written) != count:
        raise SystemExit(f"{command} wrote {len(written)} of {count} rows.")
    require_close(command, written[:64], probabilities(ours.sentiment()), 1e-4)
    title = f"{command} --input on {count} rows, against bench at its best, {clients} clients"
    return judge(title, figures[command], figures["bench"], 0.95)


def tune(ours: Ours) -> bool:
    """Both start from batching off. Their choices are then measured again, in turns."""
    with connect(ours.outputs) as client:
        workload = choose_workload(client, "unbatched", folder=Path(), file=_texts(ours, 1024))
    config = subject_config(ours.outputs, workload, "unbatched")
    load = partial(measure, transport_for(ours.outputs, workload), seconds=_TUNE_SECONDS)
    goal = Goal(p95_ms=_LIMIT_IN_LONE_REQUESTS * load(1).latency.p50, most_clients=64)
    note(f"the limit on p95 is {goal.p95_ms:.0f} ms")
    files = LocalFiles(ours.server)
    with ours.control() as control, borrowed(config.name, control, files, note) as serve:

        def afresh() -> Tuner:
            serve(config)
            return Tuner(config, goal, serve=serve, measure=load, report=note)

        picks, counts = [], []
        for _ in range(_SEARCHES):
            (tuner := afresh()).search(_SPACE)
            picks.append(tuner.leader())
            counts.append(len(tuner.trials) + len(tuner.repeats))
        tuner = afresh()
        best = max(map(tuner.trial, _SPACE.grid()), key=tuner.score)

        def again(trial: Trial) -> Figure:
            found = tuner.measured(trial.knobs, trial.load.concurrency).load
            return Figure(found.rate, found.latency.p95)

        figures = in_turns({one.knobs: partial(again, one) for one in (*picks, best)}, 7)
    size = len(_SPACE.grid())
    for pick, count in zip(picks, counts, strict=True):
        judge(
            f"one search ({pick.knobs}; {count} trials)", figures[pick.knobs], figures[best.knobs]
        )
    pooled = [figure for pick in picks for figure in figures[pick.knobs]]
    title = f"tune's {_SEARCHES} searches, against a grid ({best.knobs}; {size} trials)"
    return judge(title, pooled, figures[best.knobs] * _SEARCHES, 0.95) and max(counts) <= size / 3


def _texts(ours: Ours, count: int) -> Path:
    path = ours.project.path / "texts.txt"
    path.write_text("\n".join(reviews(count)) + "\n")
    return path
