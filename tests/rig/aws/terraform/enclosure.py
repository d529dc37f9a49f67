"""A network for the real provider that holds the stand-in AWS and nothing else."""

import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from werkzeug.exceptions import Forbidden

from tests.rig.aws.front import Front
from tests.rig.aws.iam import ACCOUNT
from tests.rig.cache import sh

_CLONE_NEWNET = 0x40000000


class Enclosure:
    """A network namespace with only a loopback device. It takes root on Linux.

    The stand-in listens there on its usual port, and is the provider's proxy too, so that a call
    meant for another host is noticed as well as refused.
    """

    def __init__(self, cloud):
        address = urlsplit(cloud.url)
        self.hosts = set()  # Each host that was asked for.
        # S3 Control puts the account before the host's name.
        self._own = {address.netloc, f"{ACCOUNT}.{address.netloc}"}
        self._front = Front(cloud)
        with ThreadPoolExecutor(1) as pool:  # Only this short-lived thread changes namespace.
            self._namespace, listener = pool.submit(_listen_apart, address.port).result()
        with listener:
            self._server = cloud.serve(listener, self._answer)
        self.path = f"/proc/{os.getpid()}/fd/{self._namespace}"  # For `nsenter --net`.

    @property
    def strays(self):
        """The hosts that were asked for and are not the stand-in."""
        return sorted(self.hosts - self._own)

    def close(self):
        self._server.stop()
        os.close(self._namespace)

    def _answer(self, environ, start_response):
        self.hosts.add(host := environ.get("HTTP_HOST", ""))
        app = self._front if host in self._own else Forbidden(f"{host} is not the stand-in")
        return app(environ, start_response)


def _listen_apart(port):
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    sh("ip", "link", "set", "lo", "up")
    namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    return namespace, socket.create_server(("127.0.0.1", port), backlog=128)
