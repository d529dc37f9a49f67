"""Parameter Store, with the limits and the short pages that its API reference describes."""

import re
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from tests.rig.aws.iam import Failure, arn

_NAME = re.compile(r"(?!/?(aws|ssm))((/[\w.-]+){1,15}|[\w.-]+)", re.ASCII | re.IGNORECASE)
_MOST_BYTES = {"Standard": 4096, "Advanced": 8192}
_LONGEST_ARN = 1011
_PAGE = 10
_PUTS_A_SECOND = 3
_REUSE_SECONDS = 30


@dataclass
class Parameter:
    value: str
    tier: str
    version: int


def parameter_arn(name, region):
    return arn("ssm", f"parameter/{name.removeprefix('/')}", region)


class Parameters:
    """Methods named like operations answer them."""

    def __init__(self):
        self.stored = {}  # By region and name.
        self.most = 10_000  # Standard parameters in a region.
        self.default_tier = "Advanced"  # An account may choose that, and each one then bills.
        self._puts, self._deleted = defaultdict(lambda: deque(maxlen=_PUTS_A_SECOND)), {}
        self._lock = threading.Lock()

    def PutParameter(self, call, arguments):
        name, value = arguments["Name"], arguments["Value"]
        with self._lock:
            self._throttle(call.region)
            old = self.stored.get((call.region, name))
            tier = arguments.get("Tier", self.default_tier)
            _validate(name, value, tier, call.region)
            if not re.fullmatch(arguments.get("AllowedPattern", "(?s).*"), value):
                raise Failure("ParameterPatternMismatchException", "The value does not match.")
            if arguments.get("Overwrite") and arguments.get("Tags"):
                raise _invalid("Invalid request: tags and overwrite can't be used together.")
            if old and not arguments.get("Overwrite"):
                raise Failure("ParameterAlreadyExists", "The parameter already exists.")
            if not old:
                self._require_room(call.region, name, arguments)
            version = old.version + 1 if old else 1
            self.stored[call.region, name] = Parameter(value, tier, version)
        return {"Version": version, "Tier": tier}

    def GetParameter(self, call, arguments):
        return {"Parameter": self._described(call.region, arguments["Name"])}

    def GetParametersByPath(self, call, arguments):
        """The first page is empty, as AWS says that any may be."""
        folder, size = arguments["Path"].rstrip("/") + "/", arguments.get("MaxResults", _PAGE)
        if not folder.startswith("/") or size > _PAGE:
            raise _invalid("The path or the page's size fails to satisfy its constraint.")
        if "NextToken" not in arguments:
            return {"Parameters": [], "NextToken": "/"}
        with self._lock:
            names = sorted(
                name
                for region, name in self.stored
                if region == call.region and name.startswith(folder)
                if arguments.get("Recursive") or "/" not in name.removeprefix(folder)
                if name > arguments["NextToken"]
            )
            page = [self._described(call.region, name) for name in names[:size]]
        # In no order that a caller could rely on.
        return {
            "Parameters": page[::-1],
            **({"NextToken": names[size - 1]} if names[size:] else {}),
        }

    def DeleteParameter(self, call, arguments):
        with self._lock:
            self._described(call.region, arguments["Name"])
            del self.stored[call.region, arguments["Name"]]
            self._deleted[call.region, arguments["Name"]] = time.monotonic()
        return {}

    def _described(self, region, name):
        if not (found := self.stored.get((region, name))):
            raise Failure("ParameterNotFound", "")
        return {"Name": name, "Type": "String", "Value": found.value, "Version": found.version}

    def _throttle(self, region):
        recent, now = self._puts[region], time.monotonic()
        if len(recent) == _PUTS_A_SECOND and now - recent[0] < 1:
            raise Failure("ThrottlingException", "Rate exceeded")
        recent.append(now)

    def _require_room(self, region, name, arguments):
        if "Type" not in arguments:
            raise _invalid("A parameter type is required when you create a parameter.")
        if time.monotonic() < self._deleted.get((region, name), -_REUSE_SECONDS) + _REUSE_SECONDS:
            raise Failure("TooManyUpdates", "The parameter was deleted less than 30 seconds ago.")
        if sum(where == region for where, _ in self.stored) >= self.most:
            raise Failure(
                "ParameterLimitExceeded", "You have reached the most standard parameters."
            )


def _validate(name, value, tier, region):
    if not _NAME.fullmatch(name) or len(parameter_arn(name, region)) > _LONGEST_ARN:
        raise _invalid(f"Parameter name {name} fails to satisfy its constraint.")
    if not value or len(value.encode()) > _MOST_BYTES[tier] or re.search(r"\{\{.*\}\}", value):
        raise _invalid(f"The value fails to satisfy the constraints of the {tier} tier.")


def _invalid(message):
    return Failure("ValidationException", message)
