"""Start the front. It logs neither requests nor their headers."""

import argparse
import asyncio
import gc
import logging
import os
import socket
import sys
from io import FileIO
from pathlib import Path

from prometheus_client import disable_created_metrics

from tritonup.errors import TritonupError
from tritonup.openai.app import Front
from tritonup.openai.listening import bind, serve
from tritonup.openai.settings import SettingsFile
from tritonup.openai.triton import Triton


def main() -> None:
    parser = argparse.ArgumentParser("python -m tritonup.openai", description=__doc__)
    add = parser.add_argument
    add("--triton", required=True, metavar="HOST:PORT", help="Triton's gRPC address")
    add("--repository", required=True, type=Path, help="the folder that Triton serves")
    add("--settings", required=True, type=Path, help="a JSON file, which may hold just {}")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--port", type=int, help="a port, which another front may have too")
    where.add_argument("--fd", type=int, help="an inherited socket that is listening")
    add("--address", default="127.0.0.1", help="for --port; the front checks no key")
    add("--drain-seconds", type=float, default=600, help="how long SIGTERM waits for requests")
    add("--no-web-pages", action="store_true", help="refuse browsers, where no gateway does")
    add("--usage-log", type=_appending, metavar="FILE", help="gets each request's key and tokens")
    options = parser.parse_args()

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tritonup").setLevel(logging.INFO)
    # The cores belong to the models.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    disable_created_metrics()  # type: ignore[no-untyped-call]
    gc.freeze()  # A full collection would walk every imported module, and stall all streams.
    try:
        settings = SettingsFile(options.settings)
        listener = bind(options.address, options.port, options.fd)
    except TritonupError as error:
        sys.exit(f"error: {error}")
    asyncio.run(_run(options, settings, listener))


def _appending(path: str) -> FileIO:
    try:
        return FileIO(path, "a")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot append to {path}: {error.strerror}") from None


async def _run(options: argparse.Namespace, file: SettingsFile, listener: socket.socket) -> None:
    triton = Triton(options.triton)
    try:
        front = Front(triton, options.repository, file.current)
        front.refuses_web_pages = options.no_web_pages
        front.metrics.log = options.usage_log
        await serve(front, listener, options.drain_seconds)
    finally:
        await triton.close()


if __name__ == "__main__":
    main()
