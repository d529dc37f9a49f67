"""Whether a file's size changes a run's memory: `.venv/bin/python -m benchmarks.bulk`.

A real Triton serves a model that does next to nothing, and each run has a new process. Exits with
1 if ten times the rows take more than a tenth more memory, or if a row is lost or doubled.
"""

import csv
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.triton import serve
from tritonup.bulk import infer_file
from tritonup.client import HttpClient

MODEL = Path(__file__).parents[1] / "tests/tritonup/bulk/models/shout"
FEW, MANY = 50_000, 500_000
MOST_GROWTH = 1.1


def texts(count: int) -> Iterator[str]:
    return (f"Review {n}." + " It works well, for the price." * (n % 7) for n in range(count))


def run(url: str, source: Path, target: Path) -> tuple[float, float]:
    """Peak resident MiB, and seconds of CPU."""
    before = time.process_time()
    with HttpClient(url) as client:
        infer_file(client, "shout", source, target)
    # Not getrusage, whose peak is inherited from the parent.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(peak) / 1024, time.process_time() - before


def measure(title: str, url: str, source: Path, target: Path, count: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        peak, cpu = child.submit(run, url, source, target).result()
    with target.open() as lines:
        for number, (text, line) in enumerate(zip(texts(count), lines, strict=True)):
            record = json.loads(line)
            expected = str(number), [text.upper()[:100]]
            if (record["input"]["id"], record["output"]["loud"]) != expected:
                sys.exit(f"Row {number} is wrong: {line}")
    print(f"{title}: peak {peak:.1f} MiB, {cpu / count * 1e6:.0f} µs of the client's CPU a row")
    return peak


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = Path(shutil.copytree(MODEL, folder / "models/shout"), "config.pbtxt")
        config.write_text(config.read_text().replace("max_batch_size: 8", "max_batch_size: 32"))
        peaks = []
        with serve(folder / "models") as served:
            for count in (FEW, MANY):
                source, target = folder / f"{count}.csv", folder / f"{count}.jsonl"
                with source.open("w", newline="") as stream:
                    writer = csv.writer(stream)
                    writer.writerow(["id", "text"])
                    writer.writerows(enumerate(texts(count)))
                peaks.append(measure(f"{count:,} rows", served.http_url, source, target, count))
            os.truncate(target, target.stat().st_size * 9 // 10)
            peaks.append(measure("resumed at 90%", served.http_url, source, target, MANY))
    growth = max(peaks[1:]) / peaks[0]
    print(f"Memory at {MANY:,} rows against {FEW:,}: {growth:.2f} (at most {MOST_GROWTH})")
    sys.exit(0 if growth <= MOST_GROWTH else 1)


if __name__ == "__main__":
    main()
