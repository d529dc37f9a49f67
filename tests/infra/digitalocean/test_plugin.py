"""The firewall and the key, held against the SDK that the program leaves unimported."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration

# In a process of its own, since mocks stay for good.
BOTH_WAYS = """
import asyncio, json, pulumi, pulumi_digitalocean as sdk
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks
from infra.digitalocean import firewall, plugin

class Cloud(mocks.Mocks):
    def call(self, args):
        return {}

    def new_resource(self, args):
        return "id", args.inputs

class Monitor(mocks.MockMonitor):
    def RegisterResource(self, request):
        if request.custom:
            print(json.dumps(MessageToDict(request)))
        return super().RegisterResource(request)

async def main():
    mocks.set_mocks(Cloud(), monitor=Monitor(Cloud()))
    wanted = dict(port=8000, allowed_cidrs=["203.0.113.0/24", "127.0.0.1/32"], challenge=True)
    wall = dict(name="wall", tags=["tag"], opts=pulumi.ResourceOptions())
    key = dict(name="key", public_key="ssh-ed25519 AAAA", opts=pulumi.ResourceOptions())
    for declare in (
        lambda: plugin.Firewall(
            "ours", inbound=firewall.inbound(**wanted), outbound=firewall.outbound(), **wall
        ),
        lambda: sdk.Firewall(
            "theirs",
            inbound_rules=firewall.inbound_rules(**wanted),
            outbound_rules=firewall.outbound_rules(),
            **wall,
        ),
        lambda: plugin.SshKey("ours", **key),
        lambda: sdk.SshKey("theirs", **key),
    ):
        await (resource := declare()).urn.future()
        sdks = vars(getattr(sdk, type(resource).__name__))
        assert all(hasattr(resource, k) for k, v in sdks.items() if isinstance(v, property))

asyncio.run(main())
"""


def test_the_engine_gets_what_the_sdk_would_send():
    printed = subprocess.check_output([sys.executable, "-c", BOTH_WAYS], text=True, timeout=120)
    requests = [json.loads(line) for line in printed.splitlines()]
    for request in requests:
        for own in ("name", "sourcePosition", "stackTrace"):
            request.pop(own, None)
    wall, sdks_wall, key, sdks_key = requests

    assert wall["version"] and len(wall["object"]["inboundRules"]) == 3
    assert (wall, key) == (sdks_wall, sdks_key)
