"""A test host that is deployed to without Pulumi, which would take most of an update's time."""

import re

from provisioning import credentials, host_claim, layout, record
from provisioning.connection import Access, connect
from provisioning.deploy import deploy
from provisioning.gateway import Gateway
from provisioning.host_spec import HostSpec
from tests.support.load import ask
from tritonup.client import HttpClient
from tritonup.errors import InferenceError
from tritonup.images import STANDARD
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.settings.host import EVERYWHERE, HostSettings

CLAIM = host_claim.Claim("owner", "token", "project/stack")
KILL_MODELS = f"docker exec {layout.CONTAINER} sh -c 'kill -9 $(cat /proc/1/task/*/children)'"


def access_to(host):
    return Access(
        host.address, user=host.user, key_file=str(host.key_file), host_keys=(host.host_key,)
    )


class ServedHost:
    def __init__(self, host, models):
        self.host, self.models, self.access = host, models, access_to(host)
        self.deployed = None  # The release and the settings that last passed.
        authority = credentials.new_authority()
        self.wanted = HostSpec(
            image=STANDARD.name,
            gpu=True,
            rented=False,
            toolkit_repository=HostSettings.model_fields["toolkit_repository"].default,
            env={},
            secret_names=frozenset(),
            load_seconds=300,
            gateway=Gateway(
                address=host.address,
                port=8000,
                allowed_cidrs=EVERYWHERE,
                api_key=credentials.new_api_key(),
                ca_cert=authority.certificate,
                identity=credentials.new_server_certificate(authority, [host.address]),
            ),
        )

    def deploy(self, wanted=None, report=silent):
        release, wanted = build_release(self.models), wanted or self.wanted
        with connect(self.access) as remote:
            host_claim.claim(remote, CLAIM)
            deploy(remote, release, wanted, report)
        self.deployed = release.id, wanted

    def ensure_deployed(self):
        """Deploy, unless the host already serves these models soundly."""
        if self.deployed == (build_release(self.models).id, self.wanted):
            found = self.status()
            if not (found.fault or found.blemishes):
                return
        self.deploy()

    def status(self):
        with connect(self.access) as remote:
            return record.status(remote)

    def client(self):
        door = self.wanted.gateway
        return HttpClient(door.urls()["httpUrl"], api_key=door.api_key, ca_cert=door.ca_cert)

    def ask(self, model):
        with self.client() as client:
            return ask(client, model)

    def answer(self, model):
        """None while there is none."""
        try:
            return self.ask(model)
        except InferenceError:
            return None

    def sh(self, script):
        return self.host.run(script).stdout.strip()

    def container(self):
        return self.sh(f"docker ps --quiet --filter name={layout.CONTAINER}")

    def log(self):
        return self.sh(f"journalctl --sync; journalctl --unit {layout.TRITON_UNIT} --output cat")

    def loaded_by(self, action):
        """The Python models that Triton loaded during `action`."""
        seen = len(self.log())
        action()
        return re.findall(r"ModelInstanceInitialize: (\S+?)_0", self.log()[seen:])

    def edit_config(self, model):
        with (self.models / model / "config.pbtxt").open("a") as config:
            config.write("# Edited.\n")
