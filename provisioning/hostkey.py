"""Know a new host's key before the first connection, and keep it out of `user_data` after."""

import json
from dataclasses import replace

from provisioning import templates
from provisioning.connection import Access, connect
from provisioning.credentials import KeyPair
from tritonup.progress import OnProgress, silent

_RELOAD_SECONDS = 60


def user_data(one_use: KeyPair) -> str:
    """The cloud-init document that gives a new host this key.

    Its text must never change, not even a comment: a cloud replaces a machine over that.
    """
    private, public = json.dumps(one_use.private), json.dumps(one_use.public)
    return templates.render("user-data.yaml", private=private, public=public)


def settle(
    access: Access,
    *,
    one_use: str,
    lasting: KeyPair,
    wait: float = 600,
    report: OnProgress = silent,
) -> Access:
    """Wait for a new host and give it the `lasting` key. Returns access pinned to that key alone.

    The host may show either key, so a swap that was interrupted is finished by calling this again.
    `wait` also covers a first boot during which the host takes logins but runs no commands.
    """
    either = replace(access, host_keys=(one_use, lasting.public))
    with connect(either, wait=wait, booting=True, report=report) as remote:
        remote.run(
            templates.script("swap-host-key.sh"),
            doing="replace the host key",
            timeout=120,
            stdin=lasting.private,
        )
    settled = replace(access, host_keys=(lasting.public,))
    # sshd reloads in its own time, and may show the old key once more.
    with connect(settled, wait=_RELOAD_SECONDS, booting=True):
        return settled
