"""Starts the provider's program in its enclosure, and calls it."""

import os
import select
import subprocess
from pathlib import Path

import grpc

from tests.rig.aws.terraform.protocol import ERROR, messages
from tests.rig.plugin import Refused

# The variables by which the rig tells the plugin where these are.
PROGRAM, NETWORK, FOLDER = (f"RIG_AWS_PROVIDER_{name}" for name in ("PROGRAM", "NETWORK", "FOLDER"))

_HANDSHAKE = {
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5",
}
_QUIET = dict.fromkeys(("TF_LOG_SDK", "TF_LOG_PROVIDER_AWS"), "warn")
_START_SECONDS, _CALL_SECONDS = 300, 1800


class Process:
    def __init__(self):
        folder = Path(os.environ[FOLDER])
        env = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        env |= {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
        confined = ("nsenter", f"--net={os.environ[NETWORK]}", "setpriv", "--pdeathsig", "KILL")
        log = folder / "provider.log"
        with log.open("a") as errors:
            self._child = subprocess.Popen(
                [*confined, os.environ[PROGRAM]],
                env=env | _HANDSHAKE | _QUIET,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        spoke, _, _ = select.select([self._child.stdout], [], [], _START_SECONDS)
        greeting = self._child.stdout.readline() if spoke else ""
        if not greeting.startswith("1|5|unix|"):
            raise Refused(f"the real provider did not start: {greeting}{log.read_text()[-2000:]}")
        # A socket in the file system reaches into the enclosure.
        self._channel = grpc.insecure_channel(
            f"unix:{greeting.split('|')[3]}",
            options=[
                ("grpc.default_authority", "localhost"),
                ("grpc.enable_http_proxy", 0),
                ("grpc.max_receive_message_length", -1),
            ],
        )

    def call(self, method, **fields):
        """The response, unless the provider reports an error."""
        request = getattr(messages, f"{method}Request")(**fields)
        send = self._channel.unary_unary(f"/tfplugin5.Provider/{method}")
        raw = send(request.SerializeToString(), timeout=_CALL_SECONDS)
        response = getattr(messages, f"{method}Response").FromString(raw)
        if errors := [_text(one) for one in response.diagnostics if one.severity == ERROR]:
            raise Refused("\n".join(errors))
        return response


def _text(diagnostic):
    where = ".".join(step.attribute for step in diagnostic.path.steps if step.attribute)
    return ": ".join(filter(None, (where, diagnostic.summary, diagnostic.detail)))
