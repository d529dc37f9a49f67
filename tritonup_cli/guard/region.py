"""A region of AWS, for the commands that ask it about more than endpoints."""

import threading
from functools import cached_property
from typing import Any

from botocore.config import Config

from tritonup.guard.endpoints import Aws
from tritonup.sagemaker.account import explained

_CONFIG = Config(
    connect_timeout=5, read_timeout=15, retries={"mode": "standard", "max_attempts": 2}
)
_MAKING_CLIENTS = threading.Lock()  # Regions share a session, which is not safe in threads.


class Region(Aws):
    def __init__(self, session: Any, region: str) -> None:
        super().__init__(session, region)
        self._own_session = session

    def client(self, service: str) -> Any:
        with _MAKING_CLIENTS:
            return self._own_session.client(service, region_name=self.region, config=_CONFIG)

    @cached_property
    def account_id(self) -> str:
        """Any credentials may ask this."""
        with explained("find your AWS account"):
            return str(self.client("sts").get_caller_identity()["Account"])
