"""A droplet as its own watchdog sees it."""

from contextlib import suppress

from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.ledger import Ledger, stored_usd
from tritonup.guard.policy import Verdict
from tritonup.guard.watchdog import Config
from tritonup.targets.digitalocean import droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi

_PATIENCE_SECONDS = 20


class OwnServer:
    def __init__(self, config: Config) -> None:
        self._id, self._config = int(config.server_id), config
        self._api = DigitalOceanApi(config.token, config.api_url, patience=_PATIENCE_SECONDS)
        self.name, self.now = f"droplet {self._id}", self._api.now

    def check(self) -> None:
        self._api = DigitalOceanApi(self._config.token, self._config.api_url)  # With more patience.
        droplets.check_guard_token(self._api)
        if not self.read():
            raise GuardError(
                f"`guardToken` does not see {self.name}. "
                "Make it in the same DigitalOcean team as DIGITALOCEAN_TOKEN."
            )
        if self._droplet.ledger is None:
            raise LedgerError(
                f"Droplet {self._id} has no limits in its tags. Run `pulumi up` again."
            )

    def read(self) -> bool:
        if droplet := droplets.read(self._api, self._id, self._config.deployment_id):
            self._droplet, self.addresses = droplet, droplet.addresses
        return droplet is not None

    def ledger(self, last_tags: list[str]) -> Ledger:
        with suppress(LedgerError):
            if self._droplet.ledger:
                last_tags[:] = self._droplet.tags
        if ledger := droplet_tags.decode(self._droplet.identity, last_tags):
            return self._droplet.metered(ledger)
        raise LedgerError(
            "Its tags hold no limits that can be read. Run `pulumi up` to write them."
        )

    def leases(self) -> dict[str, int]:
        return self._droplet.leases

    def settle(self, ledger: Ledger, when: float) -> None:
        # Only the meter of a replacement can have another droplet in it.
        alone = ledger.meter.hourly_usd <= stored_usd(self._droplet.hourly_usd)
        if alone or droplets.is_last(self._api, self._droplet):
            droplets.settle(self._api, self._droplet, when)

    def leave_report(self, ledger: Ledger, verdict: Verdict, now: float) -> None:
        cause, spent = str(verdict.cause), verdict.spent_usd
        ending = droplet_tags.Ending(cause, int(now), spent, self._id, ledger.revision)
        self._api.create_tag(droplet_tags.encode_ending(self._config.deployment_id, ending))

    def delete(self) -> None:
        self._api.delete_droplet(self._id)
