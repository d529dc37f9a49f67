"""Serves from a fresh Python, never calls `serve()`, and has a library that listens too."""

import multiprocessing
import socket
import time

from parts import bind
from pytriton.triton import Triton


def work():
    stray = socket.create_server(("", 0))
    with stray, Triton() as triton:
        bind(triton, "scale", lambda x: x * 4)
        while True:
            time.sleep(1)


if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
