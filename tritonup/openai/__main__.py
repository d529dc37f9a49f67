"""Start the front. It logs neither requests nor their headers."""

import argparse
import asyncio
import gc
import logging
import os
import socket
import sys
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


async def _run(options: argparse.Namespace, file: SettingsFile, listener: socket.socket) -> None:
    triton = Triton(options.triton)
    try:
        front = Front(triton, options.repository, file.current)
        await serve(front, listener, options.drain_seconds)
    finally:
        await triton.close()


if __name__ == "__main__":
    main()
