"""What the supervisor tells every Python that the app starts."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "TRITONUP_APP"
DRAIN_SECONDS = 30
GATE = "tritonup-is-starting"
"""A model that cannot load, and so keeps Triton from calling itself ready."""


@dataclass(frozen=True)
class Orders:
    address: str
    port: int
    folder: str
    """The working copy of the app's files."""
    scratch: str
    """A short ASCII path: it holds sockets, and Triton hands it to a shell unquoted."""

    @classmethod
    def given(cls) -> "Orders":
        return cls(**json.loads(os.environ[VARIABLE]))

    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def pid_file(self) -> Path:
        """Has Triton's pid once the app serves."""
        return Path(self.scratch, "serving")


def say(line: str) -> None:
    """Write to the app's log, wherever the script has pointed `sys.stderr`."""
    os.write(2, f"tritonup: {line}\n".encode(errors="backslashreplace"))
