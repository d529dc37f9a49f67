"""The API of the made-up cloud in `sixth/`. Its VMs are test hosts."""

import itertools
import json
import socket

from tests.rig.web import Reply, Server

TOKEN, GUARD_TOKEN = "acme-token-of-the-user", "acme-token-of-the-guard"


class AcmeCloud:
    """It notes a guard's request to delete its VM, and refuses it."""

    def __init__(self, rig):
        self._rig, self._ids, self.hosts = rig, itertools.count(1), {}
        self.vms, self.deletions_by_guards = {}, []
        bound = socket.socket()
        bound.bind((rig.address, 0))
        self.url = f"http://{rig.address}:{bound.getsockname()[1]}"
        self.close = Server(bound, self._answer).close

    def _answer(self, request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        body, vm_id = json.loads(request.body), request.path.removeprefix("/vms").strip("/")
        if token not in (TOKEN, GUARD_TOKEN):
            return Reply(401)
        if vm_id and vm_id not in self.vms:
            return Reply(404)
        match request.command, token:
            case "GET", _:
                return Reply(body=self.vms[vm_id] if vm_id else list(self.vms.values()))
            case "DELETE", _ if token == GUARD_TOKEN:
                self.deletions_by_guards.append(vm_id)
                return Reply(503)
            case "DELETE", _:
                self.hosts.pop(vm_id).destroy()
                return Reply(body=self.vms.pop(vm_id))
            case "PUT", _:
                self.vms[vm_id]["labels"] = body
                return Reply(body={})
        vm_id = f"vm-{next(self._ids)}"
        host = self._rig.host(flavour="preinstalled", public_keys=[body["publicKey"]])
        vm = {"id": vm_id, "address": host.address, "hostKey": host.host_key}
        self.hosts[vm_id], self.vms[vm_id] = host, vm | {"labels": body["labels"]}
        return Reply(body=self.vms[vm_id])
