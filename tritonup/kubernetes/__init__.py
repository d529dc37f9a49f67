"""The `kubernetes` target, without Pulumi. Its libraries are an extra, imported when first used."""

import importlib.util
import shlex
import sys

from tritonup.errors import TritonupError


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("kubernetes", "pulumi_kubernetes"))):
        raise TritonupError(
            "The `kubernetes` target needs an extra that is not installed. Run "
            f"`{shlex.quote(sys.executable)} -m pip install 'tritonup[kubernetes]'`."
        )
