"""A VM as its own watchdog sees it."""

import time

from tritonup.guard.errors import GuardError
from tritonup.targets.acme.api import AcmeApi, ledger_of


class OwnServer:
    now = staticmethod(time.time)

    def __init__(self, config):
        self._api, self._config = AcmeApi(config.api_url, config.token), config
        self.name = f"VM {config.server_id}"

    def check(self):
        if not self.read():
            raise GuardError(f"`guardToken` does not see the {self.name}.")

    def read(self):
        self._vm = self._api.vm(self._config.server_id, self._config.deployment_id)
        self.addresses = [self._vm["address"]] if self._vm else []
        return self._vm is not None

    def ledger(self, last_tags):
        return ledger_of(self._vm)

    def leave_report(self, ledger, verdict, now):
        """Nothing at Acme outlives a VM."""

    def delete(self):
        self._api.call("DELETE", f"/vms/{self._config.server_id}")
