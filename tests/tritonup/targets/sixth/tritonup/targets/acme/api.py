"""Acme's API. The watchdog uses it too, so it keeps to the standard library."""

import json
import os

from tritonup.guard import records, web
from tritonup.guard.errors import CredentialsError, ForeignError, GuardError
from tritonup.guard.ledger import Identity

HOURLY_USD = 2.0


class AcmeApi:
    def __init__(self, url=None, token=None):
        self.url = url or os.environ.get("ACME_URL")
        self._token = token or os.environ.get("ACME_TOKEN")

    def call(self, method, path, body=None):
        """The answer, or `None` if there is no such thing."""
        headers, data = {"Authorization": f"Bearer {self._token}"}, json.dumps(body).encode()
        try:
            answer = web.request(method, self.url + path, headers=headers, body=data, timeout=120)
        except web.NoAnswerError as silence:
            raise GuardError(f"Acme does not answer: {silence}.") from None
        if answer.status == 401:
            raise CredentialsError("Acme does not accept the token.")
        if answer.status not in (200, 404):
            raise GuardError(f"Acme answered {answer.status}.")
        return json.loads(answer.body) if answer.status == 200 else None

    def vm(self, vm_id, deployment_id):
        vm = self.call("GET", f"/vms/{vm_id}")
        if vm and identity_of(vm).deployment_id != deployment_id:
            raise ForeignError(f"The VM {vm_id} is of another deployment.")
        return vm


def labels(ledger):
    fields = {**records.terms_fields(ledger), **records.meter_fields(ledger.meter)}
    return {"identity": vars(ledger.identity), "ledger": records.write(fields)}


def identity_of(vm):
    return Identity(**vm["labels"]["identity"])


def ledger_of(vm):
    return records.ledger_from(identity_of(vm), records.read(vm["labels"]["ledger"]))
