"""Peak memory of archiving and uploading a model, by its size: python benchmarks/archive.py

Each size runs in a process of its own, through the code that `pulumi up` uses. boto3's requests
are discarded just before they would be sent, slowly enough for its buffers to fill.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from botocore.awsrequest import AWSResponse

from tritonup.archive import Archive
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.store import Store

MB = 1_000_000
SECONDS_A_PART = 0.25


def write_model(repository: Path, megabytes: int) -> None:
    weights = np.random.default_rng(0).standard_normal(MB // 4, dtype=np.float32).tobytes()
    (repository / "model/1").mkdir(parents=True)
    with (repository / "model/1/model.pt").open("wb") as file:
        for _ in range(megabytes):
            file.write(weights)


def discard(request: Any, **_: object) -> Any:
    if request.method == "PUT":
        time.sleep(SECONDS_A_PART)
    body = b"<Result><UploadId>1</UploadId></Result>"
    return AWSResponse(request.url, 200, {"ETag": "1"}, SimpleNamespace(stream=lambda: [body]))


def peak_of_upload(repository: Path) -> float:
    os.environ.update(AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
    os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:9"
    account = Account("0" * 12, "us-east-1")
    account.client("s3").meta.events.register("before-send", discard)
    archive = Archive.of_models(build_release(repository).models)
    Store(account, "nowhere").upload({"model.tar.gz": archive}, silent)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MB


def compare_with_tar(repository: Path) -> None:
    archive, started = Archive.of_models(build_release(repository).models), time.perf_counter()
    with archive.open() as stream:
        size = sum(map(len, iter(lambda: stream.read(1 << 20), b"")))
    middle = time.perf_counter()
    theirs = len(subprocess.check_output(["tar", "-czf", "-", "model"], cwd=repository))
    speed = (time.perf_counter() - middle) / (middle - started)
    print(f"Against `tar -cz`: {speed:.0f} times as fast, {size / theirs:.2f} times as large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="*", default=[250, 1000, 5000])
    sizes = parser.parse_args().megabytes
    for megabytes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_model(Path(folder), megabytes)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                peak = pool.submit(peak_of_upload, Path(folder)).result()
            print(f"{megabytes:5} MB model: peak resident memory {peak:.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), min(sizes))
        compare_with_tar(Path(folder))


if __name__ == "__main__":
    main()
