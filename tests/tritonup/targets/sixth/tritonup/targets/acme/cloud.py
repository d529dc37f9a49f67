"""Acme's account and its VMs, for `status`, `cost`, `extend`, `reap` and `doctor`."""

from tritonup.guard import policy
from tritonup.guard.servers import CloudAccount, Observation, RentedServer
from tritonup.targets.acme.api import AcmeApi, identity_of, labels, ledger_of


class Account(AcmeApi, CloudAccount):
    owner = "the Acme account"

    @classmethod
    def find(cls, stack, regions, patience):
        account = cls()
        return {account.url: account} if account.url else {}

    def servers(self):
        return [Vm(self, vm) for vm in self.call("GET", "/vms")]

    def look_again(self, recorded):
        # Acme has one account, so its "not found" is proof. A real cloud must show more.
        found = (self.vm(one, recorded.deployment_id) for one in recorded.server_ids)
        return [Vm(self, vm) for vm in found if vm]


class Vm(RentedServer):
    def __init__(self, api, vm):
        self._api, self.id, self.name = api, vm["id"], f"VM {vm['id']}"
        self.identity, self.started = identity_of(vm), ledger_of(vm).started

    def observe(self, now):
        if vm := self._api.vm(self.id, self.identity.deployment_id):
            ledger = ledger_of(vm)
            return Observation("running", ledger, ledger, policy.decide(ledger, now), [])
        return None

    def write(self, ledger):
        self._api.call("PUT", f"/vms/{self.id}", labels(ledger))

    def delete(self, cause, timeout):
        if self._api.vm(self.id, self.identity.deployment_id):
            self._api.call("DELETE", f"/vms/{self.id}")  # Acme answers once the VM is gone.


def check_account(checkup, stack, settings):
    checkup.check("Credentials", lambda: f"Acme lists {len(Account().servers())} VMs")
