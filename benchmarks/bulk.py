"""Whether a file's size changes a run's memory: `.venv/bin/python -m benchmarks.bulk [CASE…]`.

A real Triton serves a model that does next to nothing, and each run has a new process. A Batch
file takes a request for each row, which would need an hour, so its answers are made in the process.
Exits with 1 if ten times the rows take over a tenth more memory, or if a row is lost or doubled.
"""

import argparse
import csv
import json
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.triton import serve
from tritonup.bulk import infer_file
from tritonup.bulk.arrow import load_pyarrow
from tritonup.client import HttpClient, Signature, TensorSpec

MODEL = Path(__file__).parents[1] / "tests/tritonup/bulk/models/shout"
FEW, MANY = 50_000, 500_000
MOST_GROWTH = 1.1
Rows = Iterator[dict[str, str]]


def rows(count: int) -> Rows:
    for n in range(count):
        yield {"id": str(n), "text": f"Review {n}." + " It works well, for the price." * (n % 7)}


def write_csv(path: Path, rows: Rows) -> None:
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, ["id", "text"])
        writer.writeheader()
        writer.writerows(rows)


def write_lines(path: Path, rows: Iterator[Any]) -> None:
    with path.open("w") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def write_array(path: Path, rows: Rows) -> None:
    """On one line."""
    path.write_text(json.dumps(list(rows)))


def write_parquet(path: Path, rows: Rows) -> None:
    """In one row group, as pandas would."""
    arrow = load_pyarrow()
    arrow.parquet.write_table(arrow.Table.from_pylist(list(rows)), path)


def write_workbook(path: Path, rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for cells in (["id", "text"], *(list(row.values()) for row in rows)):
        sheet.append(cells)
    book.save(path)


def write_batch(path: Path, rows: Rows) -> None:
    route = {"method": "POST", "url": "/v1/embeddings"}
    write_lines(path, ({"custom_id": r["id"], **route, "body": {"input": r["text"]}} for r in rows))


class Case(NamedTuple):
    source: str
    write: Callable[[Path, Rows], None]
    target: str = "out.jsonl"
    streams: bool = True


CASES = {
    "csv": Case("in.csv", write_csv),
    "jsonl": Case("in.jsonl", write_lines),
    "json": Case("in.json", write_array),
    "batch": Case("batch.jsonl", write_batch),
    "parquet": Case("in.parquet", write_parquet),
    "to-parquet": Case("in.csv", write_csv, "out.parquet"),
    "xlsx": Case("in.xlsx", write_workbook, streams=False),  # Its texts are one table.
}


class InstantFront(HttpClient):
    def signature(self, model: str, *, version: str = "") -> Signature:
        text, vector = TensorSpec("text", "BYTES", (1,)), TensorSpec("embedding", "FP32", (1,))
        return Signature(model, (text,), (vector,))

    def call_openai(self, route: str, body: Any = None, **more: Any) -> tuple[int, str, Any]:
        return 200, "req", {"loud": body and body["input"].upper()[:100]}


def run(url: str, source: Path, target: Path) -> tuple[float, float]:
    """Peak resident MiB, and seconds of CPU."""
    before = time.process_time()
    with (InstantFront if source.stem == "batch" else HttpClient)(url) as client:
        infer_file(client, "shout", source, target)
    # Not getrusage, whose peak is inherited from the parent.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(peak) / 1024, time.process_time() - before


def answers(target: Path) -> Iterator[tuple[str, str]]:
    if target.suffix == ".parquet":
        table = load_pyarrow().parquet.read_table(target)
        yield from zip(table["id"].to_pylist(), table["loud"].to_pylist(), strict=True)
        return
    with target.open() as lines:
        for record in map(json.loads, lines):
            if "custom_id" in record:
                yield record["custom_id"], record["response"]["body"]["loud"]
            else:
                yield record["input"]["id"], record["output"]["loud"][0]


def measure(title: str, url: str, source: Path, target: Path, count: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        peak, cpu = child.submit(run, url, source, target).result()
    for row, answer in zip(rows(count), answers(target), strict=True):
        if answer != (row["id"], row["text"].upper()[:100]):
            sys.exit(f"Row {row['id']} is wrong: {answer}")
    print(f"  {title}: peak {peak:.1f} MiB, {cpu / count * 1e6:.0f} µs of the client's CPU a row")
    return peak


def is_flat(name: str, url: str, root: Path) -> bool:
    case, peaks = CASES[name], []
    print(name)
    for count in (FEW, MANY):
        (folder := root / f"{name}-{count}").mkdir()
        source, target = folder / case.source, folder / case.target
        case.write(source, rows(count))
        peaks.append(measure(f"{count:,} rows", url, source, target, count))
    if name == "csv":
        os.truncate(target, target.stat().st_size * 9 // 10)
        peaks.append(measure("resumed at 90%", url, source, target, MANY))
    growth = max(peaks[1:]) / peaks[0]
    goal = f"at most {MOST_GROWTH}" if case.streams else "this format cannot stream"
    print(f"  Memory at {MANY:,} rows against {FEW:,}: {growth:.2f} ({goal})", flush=True)
    return growth <= MOST_GROWTH or not case.streams


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.bulk", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(CASES)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server is left behind.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = Path(shutil.copytree(MODEL, folder / "models/shout"), "config.pbtxt")
        config.write_text(config.read_text().replace("max_batch_size: 8", "max_batch_size: 256"))
        with serve(folder / "models") as served:
            flat = [is_flat(name, served.http_url, folder) for name in names]
    sys.exit(0 if all(flat) else 1)


if __name__ == "__main__":
    main()
