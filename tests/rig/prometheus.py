"""Debian's Prometheus, unpacked into the rig's cache and run as a plain process."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests

from tests.rig import roots
from tests.support.triton import wait_for


def programs() -> Path:
    """A folder with `prometheus` and `promtool`."""
    script = """
        cd /tmp && apt-get download -qq prometheus && dpkg -x prometheus_*.deb unpacked
        cp unpacked/usr/bin/prometheus unpacked/usr/bin/promtool /mnt/
    """
    return roots.output_of("prometheus", roots.base(), script)


class Prometheus:
    def __init__(self, url):
        self._url, self._session = url, requests.Session()
        self._session.trust_env = False

    def get(self, path, **parameters):
        answer = self._session.get(f"{self._url}/api/v1/{path}", params=parameters, timeout=30)
        assert answer.ok, f"{parameters}: {answer.text}"
        return answer.json()["data"]

    def query(self, expression):
        """Each series's labels and value."""
        found = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def alerts(self):
        """The names of those that are pending or firing."""
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}


@contextmanager
def running(config: Path, workdir: Path):
    """Prometheus on loopback, with `config` as it is but for scraping every second."""
    quick = config.with_name("quick.yml")
    quick.write_text(re.sub(r"(_interval|_timeout): \w+", r"\1: 1s", config.read_text()))
    command = [programs() / "prometheus", f"--config.file={quick}"]
    command += [f"--storage.tsdb.path={workdir / 'data'}", "--web.listen-address=127.0.0.1:0"]
    log = workdir / "prometheus.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=workdir, stdout=output, stderr=output)
    try:
        wait_for(lambda: "ready to receive" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        sockets = psutil.Process(process.pid).net_connections()
        (port,) = (one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN)
        yield Prometheus(f"http://127.0.0.1:{port}")
    finally:
        process.kill()
        process.wait()
