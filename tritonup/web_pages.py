"""Tell a web page from a program, for what listens on loopback without a key."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

# Names that no stranger can point at loopback. Docker Desktop sends the second one here.
_OWN_NAMES = ("localhost", "host.docker.internal")


def from_a_web_page(headers: Mapping[str, str]) -> bool:
    """A browser names the page that calls, or shows in `Host` a name rebound to loopback."""
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        return True
    try:
        name = urlsplit(f"//{headers.get('Host', 'localhost')}").hostname or ""
        if name not in _OWN_NAMES:
            ipaddress.ip_address(name)
    except ValueError:
        return True
    return False
