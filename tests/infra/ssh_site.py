"""A test host with an `ssh` stack on it, and the ways in which clients call it."""

import http.client
import json
import ssl
from contextlib import closing

import numpy as np
import tritonclient.grpc

from tritonup.client import connect
from tritonup.errors import InferenceError

STACK = "ssh"
ROOT = "/var/lib/tritonup"


class Site:
    def __init__(self, rig, host, **config):
        self.rig, self.host = rig, host
        self.project = rig.project(STACK, host=host, config=config)
        self.outputs = {}

    def configure(self, **settings):
        self.project.configure(STACK, **settings)

    def up(self):
        output = self.project.up(STACK).output
        self.outputs = self.project.outputs(STACK)
        return output

    def failed_up(self):
        result = self.project.up(STACK, check=False)
        assert result.code != 0, result.output
        assert "Traceback" not in result.output
        return result.output

    def sh(self, script):
        return self.host.run(script).stdout.strip()

    @property
    def bearer(self):
        return {"authorization": f"Bearer {self.outputs['apiKey']}"}

    def scaled(self, x=1.0):
        """The answer of the model `scale`, or None while there is none."""
        try:
            with connect(self.outputs) as client:
                return client.infer("scale", {"x": np.array([x], dtype=np.float32)})["y"][0]
        except InferenceError:
            return None

    def tls(self):
        context = ssl.create_default_context(cadata=self.outputs["caCert"])
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def request(self, method, path, *, port=8000, headers=None, body=None):
        """Send `path` exactly as it is, which `requests` would not. Returns status and body."""
        link = http.client.HTTPSConnection(self.host.address, port, context=self.tls(), timeout=60)
        with closing(link):
            link.request(method, path, body, self.bearer if headers is None else headers)
            response = link.getresponse()
            return response.status, response.read().decode()

    def grpc(self):
        ca_file = self.project.workdir / "ca.pem"
        ca_file.write_text(self.outputs["caCert"])
        return tritonclient.grpc.InferenceServerClient(
            self.outputs["grpcUrl"], ssl=True, root_certificates=str(ca_file)
        )

    def container(self):
        return json.loads(self.sh("docker container inspect tritonup-triton"))[0]

    def in_container(self, command, **options):
        return self.host.run(f"docker exec tritonup-triton {command}", **options)

    def stored(self):
        """How many models the host keeps."""
        return len(self.sh(f"ls {ROOT}/models/store/*.json").split())
