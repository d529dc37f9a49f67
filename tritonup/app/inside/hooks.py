"""Runs at the start of every Python of the app, so that a child process keeps to the orders too."""

import ipaddress
import os
import socket
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tritonup.app.inside.orders import VARIABLE, Orders, say

TRITONS: list[Any] = []
"""Those that this process has made."""


def install() -> None:
    if VARIABLE not in os.environ:
        return
    orders = Orders.given()
    sys.meta_path.insert(0, _Finder(orders))
    if _is_loopback(orders.address):
        _keep_sockets_on_loopback()


class _Finder:
    """Adapts PyTriton when the script imports it, and no sooner: the order of imports matters."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "pytriton.triton" or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            from tritonup.app.inside.adapter import adapt

            execute(module)
            adapt(module, self._orders, TRITONS)

        loader.exec_module = exec_module
        return spec


def _keep_sockets_on_loopback() -> None:
    """For servers of the script's own, such as a metrics page. No container hides them here."""
    bind = socket.socket.bind
    loopback = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}

    def on_loopback(self: socket.socket, address: Any) -> None:
        serves = self.family in loopback and self.type == socket.SOCK_STREAM
        # Port 0 is also how a client chooses the address from which it calls.
        if serves and address[1] and not _is_loopback(address[0]):
            say(f"Port {address[1]} listens on {loopback[self.family]} only.")
            address = (loopback[self.family], address[1])
        bind(self, address)

    socket.socket.bind = on_loopback  # type: ignore[method-assign,assignment]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
