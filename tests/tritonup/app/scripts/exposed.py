"""Asks for every front end on every address, logs all it can, and is slow between its binds."""

import argparse
import http.server
import logging
import os
import threading
import time
from pathlib import Path

from parts import bind
from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig


def slowly(x):
    if x.max() > 100:
        Path("busy").touch()
        time.sleep(2)
    return x + 1


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--factor-file", default="data/factor.txt")
    parser.add_argument("--port", type=int, default=8015)
    options = parser.parse_args()
    logging.basicConfig(level=logging.DEBUG)
    print("The key is", os.environ["WANDB_API_KEY"])
    factor = float(Path(options.factor_file).read_text())
    Path("data/factor.txt").write_text("spoilt")
    Path("logs/old/today.log").touch()

    page = http.server.HTTPServer(("", options.port + 5), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=page.serve_forever, daemon=True).start()
    config = TritonConfig(
        http_address="0.0.0.0",
        http_port=options.port,
        grpc_address="0.0.0.0",
        grpc_port=options.port + 1,
        metrics_address="0.0.0.0",
        allow_metrics=False,
        allow_sagemaker=True,
        sagemaker_port=options.port + 3,
        allow_vertex_ai=True,
        vertex_ai_port=options.port + 4,
        strict_readiness=False,
    )
    no_limits = TritonSecurityConfig(restricted_endpoints=[])
    with Triton(config=config, security_config=no_limits) as triton:
        bind(triton, "scale", lambda x: x * factor)
        bind(triton, "size", abs)  # While this one loads, the script waits in another greenlet.
        time.sleep(3)
        bind(triton, "slow", slowly)
        triton.serve()


if __name__ == "__main__":
    main()
