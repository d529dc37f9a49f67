"""How a server's public certificate stands, by the report that its host writes."""

import json
from dataclasses import dataclass
from typing import Self

from tritonup.guard import words

URL_PATH = "/certificate"
"""On the gateway's metrics port."""
# The host checks every five minutes. The rest allows for a wrong clock on this computer.
_SILENT_SECONDS = 12 * 3600


@dataclass(frozen=True)
class CertificateStatus:
    name: str
    served: bool
    """If not, the server shows the certificate from the stack's own CA."""
    expires_at: str | None
    problem: str | None
    """Whole sentences: what failed, what follows from it, and what to do."""

    @classmethod
    def parse(cls, text: str, now: float) -> Self | None:
        """`None` for any text but a report."""
        try:
            report = json.loads(text)
            name, expires, problem = report["name"], report["expires"], report["message"]
            if now - report["checked"] > _SILENT_SECONDS:
                problem = (
                    f"The server last checked its certificate for {name} at "
                    f"{words.moment(report['checked'])}, so it will not renew it. Run `pulumi up`."
                )
        except (ValueError, LookupError, TypeError):
            return None
        return cls(name, bool(expires), words.iso(expires or None), problem or None)

    def __str__(self) -> str:
        return self.problem or (
            f"The public certificate for {self.name} is valid until {self.expires_at}, and the "
            "server renews it by itself."
        )
